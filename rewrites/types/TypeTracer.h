#pragma once

#include "rewrites/program/CallGraph.h"
#include "rewrites/types/ModelStates.h"
#include "llvm/ADT/StringSet.h"

#include <optional>

namespace mezzo {

/// An abstract interpreter: it runs a program's terms on sets of types in place
/// of tensors. It keeps the order of statements and each call's own arguments.
/// A field has one value for all objects and all times, except that a model's
/// parts have their own model's type.
class TypeTracer {
public:
  explicit TypeTracer(const CallGraph &Calls);
  TypeTracer(const TypeTracer &) = delete;
  virtual ~TypeTracer() = default;

protected:
  /// Runs the program again and again, until no field's value changes.
  void trace();

  virtual void startPass() {}
  virtual TypedValue evaluate(const Term &Node);
  /// Sees each op before its result is worked out, and may change its operands.
  /// For a layer the first is its weights.
  virtual void inspect(const Term &Op,
                       llvm::MutableArrayRef<TypedValue> Operands) = 0;
  /// A value of which nothing is known.
  virtual TypedValue unknown() const { return {}; }
  /// The parameters of `Model`. `AsBuilt` is their type if it was never cast.
  virtual TypedValue weightsOf(const TypedValue &Model, TypeSet AsBuilt) const;

  TypedValue call(const Function &Callee, llvm::ArrayRef<TypedValue> Arguments,
                  const Term &At);
  void castModel(const TypedValue &Model, TypeSet To, const Term &At);
  static TypedValue partOf(const TypedValue &Model, llvm::StringRef Name = "*");

  /// False on a path that the program may not take with these types.
  bool isCertain() const { return UncertainDepth == 0; }
  bool uses(TermKind Kind) const {
    return Kinds.contains(static_cast<unsigned>(Kind));
  }

  const CallGraph &Calls;
  /// Part of the key under which the results of calls are cached.
  const void *Scope = nullptr;
  /// Every type that the program names.
  TypeSet Named = 0;
  bool ChangesTypeRules = false;

private:
  struct State {
    llvm::StringMap<TypedValue> Variables;
    ModelStates Models;
    bool IsReachable = true;

    bool join(const State &Other);
  };
  struct Frame {
    const Function *Running;
    std::string Context;
    TypedValue Result = TypedValue::of(0);
    std::optional<ModelStates> AtReturn = {};
    std::vector<State> AtJumps = {};
  };

  void indexTerms(const Term &Node);
  void runRoot(const Function &Root);
  TypedValue run(const Function &Callee, llvm::ArrayRef<TypedValue> Arguments,
                 const Term &At);

  // Control, in TypeTracer.cpp.
  llvm::SmallVector<TypedValue, 2> evaluateOperands(const Term &Node);
  TypedValue evaluateBranch(const Term &Node);
  void evaluateLoop(const Term &Node);
  TypedValue evaluateCall(const Term &Node);
  // Values, in TracedValues.cpp.
  TypedValue evaluateValue(const Term &Node,
                           llvm::MutableArrayRef<TypedValue> Operands);
  TypedValue readField(const Term &Node,
                       llvm::ArrayRef<TypedValue> Object) const;
  TypedValue buildModel(const Term &Node);
  void share(const TypedValue &Model);
  void invalidateModels();
  TypedValue callLayer(const Term &Node,
                       llvm::MutableArrayRef<TypedValue> Operands);

  llvm::StringSet<> Clobbered, Written, SharedModels;
  llvm::DenseSet<unsigned> Kinds;
  llvm::StringMap<TypedValue> Fields;
  bool HasChanged = false;

  State Now;
  std::vector<Frame> Stack;
  unsigned UncertainDepth = 0, SetupDepth = 0, ModelChanges = 0,
           Invalidations = 0;
  struct CachedResult {
    TypedValue Result;
    std::shared_ptr<const void>
        Models; ///< Keeps the address in the key unique.
  };
  llvm::DenseMap<const Function *, llvm::StringMap<CachedResult>> Results;
  llvm::DenseMap<const Function *, unsigned> Runs;
};

} // namespace mezzo
