// Which variable an expression names, through elements, views and references.
#pragma once

#include "matchers/torch/UnitContext.h"

namespace mezzo {

/// For `stats.hist[k]`.
struct Place {
  /// The name in the expression itself, which may be a reference to the rest.
  const clang::Expr *Mention = nullptr;
  const clang::Expr *Whole = nullptr;         ///< `stats.hist`
  const clang::ValueDecl *Variable = nullptr; ///< `hist`
  const clang::VarDecl *Root = nullptr;       ///< `stats`, or null for `this`.
  llvm::SmallVector<const clang::Expr *> Indices = {};
  /// Whether the expression is only an element or a view of `Whole`.
  bool IsPart = false;
};

/// None for a temporary, a batch, or a part of a model or an optimizer.
std::optional<Place> placeOf(const clang::Expr *Expression, UnitContext &File);

/// What the local refers to, if it is a reference, a pointer or a view.
const clang::Expr *referentOf(const clang::VarDecl &Local);

} // namespace mezzo
