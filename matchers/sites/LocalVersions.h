#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

/// Renames a local tensor in flows after each unconditional assignment, as SSA
/// form does. So in `x = a(x); x = b(x); keep(x);` only `b` reaches `keep`.
class LocalVersions {
public:
  explicit LocalVersions(FunctionFacts &Facts);

  std::string nameOf(const clang::ValueDecl &Variable) const;

  /// Call it while the walk is directly under the declaration's statement.
  void declare(const clang::VarDecl &Variable);

  void capture(const clang::LambdaExpr &Lambda);

  /// Returns whether `Call` is such an assignment, and starts the version.
  bool replaces(const clang::CallExpr &Call);

private:
  FunctionFacts &Facts;
  /// For each variable that nothing else refers to, the block that declares it.
  llvm::DenseMap<const clang::ValueDecl *, const clang::Stmt *> Blocks;
  llvm::DenseMap<const clang::ValueDecl *, unsigned> Versions;
  llvm::DenseSet<const clang::ValueDecl *> Referenced;
  bool HasGoto = false;
};

} // namespace mezzo
