#pragma once

#include "rewrites/program/CallGraph.h"
#include "rewrites/types/ModelStates.h"
#include "llvm/ADT/StringSet.h"

#include <optional>

namespace mezzo {

/// Runs a program's terms on types in place of tensors. It keeps the order of
/// statements and each call's own arguments. A field has one value for all
/// objects and all times, except that a model's parts follow their model.
class TypeTracer {
public:
  explicit TypeTracer(const CallGraph &Calls);
  TypeTracer(const TypeTracer &) = delete;
  virtual ~TypeTracer() = default;

protected:
  /// Goes over the program until the fields' values have settled.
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
  bool isCertain() const { return Doubts == 0; }
  bool uses(TermKind Kind) const {
    return Kinds.contains(static_cast<unsigned>(Kind));
  }

  const CallGraph &Calls;
  /// Calls share their results only while this is the same.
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

  void survey(const Term &Node);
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
  void doubtAllModels();
  TypedValue callLayer(const Term &Node,
                       llvm::MutableArrayRef<TypedValue> Operands);

  llvm::StringSet<> Escaped, Written, SharedModels;
  llvm::DenseSet<unsigned> Kinds;
  llvm::StringMap<TypedValue> Fields;
  bool HasChanged = false;

  State Now;
  std::vector<Frame> Stack;
  unsigned Doubts = 0, SetupDepth = 0, ModelChanges = 0, ModelDoubts = 0;
  struct Remembered {
    TypedValue Result;
    std::shared_ptr<const void>
        Models; ///< Keeps the address in the key unique.
  };
  llvm::DenseMap<const Function *, llvm::StringMap<Remembered>> Results;
  llvm::DenseMap<const Function *, unsigned> Runs;
};

} // namespace mezzo
