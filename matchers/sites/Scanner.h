#pragma once

#include "matchers/sites/LibraryCalls.h"
#include "matchers/sites/LocalVersions.h"

namespace mezzo {

/// Walks one function's body, and gathers its sites and flows.
class Scanner {
public:
  Scanner(UnitContext &File, const clang::FunctionDecl *Declaration)
      : Facts(File, Declaration), Library(Facts), Locals(Facts), File(File) {}

  /// Returns where the tensors in `Node`'s value may come from.
  Values walk(const clang::Stmt *Node);
  void initialise(const clang::VarDecl &Variable);
  /// `Code` is the body and the initialisers that were walked.
  Function
  finish(llvm::ArrayRef<const clang::Stmt *> Code,
         llvm::SmallVectorImpl<const clang::FunctionDecl *> &Discovered);

  FunctionFacts Facts;

private:
  /// Keeps Facts.Ancestors up to date while the children of a node are walked.
  struct AncestorScope {
    AncestorScope(FunctionFacts &Facts, const clang::Stmt &Node)
        : Facts(Facts) {
      Facts.Ancestors.push_back(&Node);
    }
    ~AncestorScope() { Facts.Ancestors.pop_back(); }
    FunctionFacts &Facts;
  };

  // Statements and names, in FunctionScanner.cpp.
  Values walkUnder(const clang::Stmt &Parent, const clang::Stmt *Child);
  Values walkChildren(const clang::Stmt &Node);
  Values visitAggregate(const clang::Expr &List,
                        llvm::ArrayRef<const clang::Expr *> Parts);
  void walkCaptures(const clang::LambdaExpr &Lambda);
  Values visit(const clang::Stmt &Node);
  Values visitName(const clang::DeclRefExpr &Name);
  Values visitMember(const clang::MemberExpr &Member);
  void mention(const clang::FunctionDecl &Mentioned, const clang::Expr &Where);
  void mentionCallable(const clang::Expr &Callable);

  // Calls and what they store, in ScannedCalls.cpp.
  Values visitCall(const clang::CallExpr &Call);
  /// As if no engine stood between the caller and its model.
  Values visitAsDirectCall(const clang::CallExpr &Call);
  Values walkObjectOf(const clang::CallExpr &Call);
  Values visitConstruction(const clang::CXXConstructExpr &Construction);
  /// Records a call of a project function, and the flows through its signature.
  const Site &callProject(const clang::FunctionDecl &Callee,
                          const clang::Expr &Call,
                          llvm::ArrayRef<const clang::Expr *> Arguments,
                          llvm::ArrayRef<Values> Passed, const Values &Inputs);
  /// The library calls a project constructor in `make_unique` and the like.
  void callConstructors(const clang::CallExpr &Call, const Values &Inputs);
  /// What a library call leaves in its object or its arguments.
  void recordEffects(const clang::CallExpr &Call, const CallValues &Flowing);
  void recordStore(const clang::Expr &Target, const clang::Expr &Where,
                   const Values &Stored);
  void flowInto(const Values &Targets, const Values &Stored);
  bool isIndirect(const clang::CallExpr &Call, Api Meaning) const;
  /// Whether another instantiation could have a site at this very text.
  bool mayDifferByInstantiation(const clang::CallExpr &Call) const;

  LibraryCalls Library;
  LocalVersions Locals;
  UnitContext &File;
  /// The lambda or functor that is being called. It does not count as a
  /// callback.
  const clang::Expr *Called = nullptr;
};

} // namespace mezzo
