#pragma once

#include "matchers/sites/FunctionFacts.h"
#include "llvm/ADT/SmallPtrSet.h"

namespace mezzo {

/// Records how one function reads the variables that may be a loss scale: the
/// numbers and tensors with "scal" in their names. Whether one is, only the
/// whole program shows.
class OwnScales {
public:
  explicit OwnScales(FunctionFacts &Facts) : Facts(Facts), File(Facts.File) {}

  /// Returns the site, if the call multiplies or divides a tensor by one.
  const Site *note(Api Meaning, const clang::CallExpr &Call);

  /// Adds the reads that could notice if those factors were gone.
  void finish(llvm::ArrayRef<const clang::Stmt *> Code);

private:
  struct Factor {
    const clang::ValueDecl *Variable = nullptr;
    bool IsInverse = false;
  };

  /// The variable, if the expression is its value or the inverse of that.
  Factor factorIn(const clang::Expr *Expression, int Depth = 0) const;
  Factor factorInCall(const clang::CallExpr &Call, int Depth) const;
  Site &add(const clang::Expr &Expression, const Factor &Read, ScaleRole Role,
            const Values &Inputs = {});
  /// Whether the node only compares, prints, stores or replaces its operands.
  bool isHarmless(const clang::Stmt &Node) const;
  /// `Updated` is the variable whose new value is being computed, or null.
  void addOtherReads(const clang::Stmt *Node, const clang::ValueDecl *Updated,
                     bool IsHarmless);

  FunctionFacts &Facts;
  UnitContext &File;
  llvm::SmallPtrSet<const clang::Expr *, 4> Recorded;
};

} // namespace mezzo
