#pragma once

#include "matchers/sites/Formulas.h"
#include "matchers/sites/FunctionFacts.h"
#include "matchers/sites/Places.h"
#include "llvm/ADT/SmallPtrSet.h"

namespace mezzo {

struct Update;

/// Gathers where one function changes its variables, and where it reads them.
class StateRecorder {
public:
  StateRecorder(FunctionFacts &Facts, const FormulaBuilder &Formulas)
      : Facts(Facts), File(Facts.File), Formulas(Formulas) {}

  /// For each node, after its children.
  void visit(const clang::Stmt &Node,
             llvm::ArrayRef<const clang::Stmt *> Ancestors);
  void finish();

private:
  void addUpdate(const clang::Expr &Node, const Update &Made,
                 llvm::ArrayRef<const clang::Stmt *> Ancestors);
  void addCollected(const clang::Expr &Target, const Place &Changed,
                    llvm::ArrayRef<const clang::Stmt *> Ancestors);
  void noteCombined(const clang::NamedDecl *Callee, const clang::Expr *Given);
  void discount(const clang::Expr *Mention);

  FunctionFacts &Facts;
  UnitContext &File;
  const FormulaBuilder &Formulas;
  llvm::SmallVector<const clang::Expr *> Mentions;
  /// Those that only name what is changed.
  llvm::SmallPtrSet<const clang::Expr *, 16> Unread;
};

} // namespace mezzo
