// Recognises the statements that change a variable, and how they change it.
#pragma once

#include "matchers/torch/UnitContext.h"

namespace mezzo {

struct Update {
  UpdateKind Kind;
  const clang::Expr *Target;
  /// What goes in. For `ReducesBatch`, the tensor that is reduced.
  llvm::SmallVector<const clang::Expr *> Values = {};
  /// Where it goes, besides the indices in `Target`.
  const clang::Expr *Index = nullptr;
  /// The target's other mentions, as in `most = std::max(most, x)`.
  llvm::SmallVector<const clang::Expr *> Repeats = {};
  /// Whether a maximum is given `x.max()`, or a minimum `x.min()`.
  bool ReducesBatch = false;
};

bool isReassigned(const clang::VarDecl &Local);

/// `Ancestors` ends with the node's parent.
std::optional<Update> updateIn(const clang::Expr &Node,
                               llvm::ArrayRef<const clang::Stmt *> Ancestors,
                               UnitContext &File);

} // namespace mezzo
