// Recognises the expressions that add up, print or decide by figures.
#pragma once

#include "matchers/torch/UnitContext.h"

namespace mezzo {

/// The operands of a built-in or overloaded operator, or nulls.
std::pair<const clang::Expr *, const clang::Expr *>
sidesOf(const clang::Stmt *Node, clang::OverloadedOperatorKind Operator);

/// Whether two expressions of one scope are written alike.
bool areAlike(const clang::Expr *Left, const clang::Expr *Right);

/// `total += value`, in any of its spellings.
struct Addition {
  const clang::Expr *Total;
  /// Null for `++total`.
  const clang::Expr *Value;
  /// The second `total` of `total = total + value`.
  const clang::Expr *Repeat = nullptr;
};
std::optional<Addition> additionIn(const clang::Stmt &Node);

struct Reading {
  FigureUse Use;
  /// What is changed, or null.
  const clang::Expr *Target;
  llvm::SmallVector<const clang::Expr *> Values;
};

/// What the node does with the values in it, unless it only computes.
std::optional<Reading> readingIn(const clang::Stmt &Node, bool IsResultUsed,
                                 UnitContext &File);

/// Whether it only computes a value from the numbers in it.
bool isCalculation(const clang::Expr &Expression, UnitContext &File);

/// Whether it is a calculation that multiplies or divides, or may.
bool isScaling(const clang::Expr &Expression, UnitContext &File);

/// The operands of the calculations in `Value`, with their parentheses.
void addFiguresIn(const clang::Expr *Value, UnitContext &File,
                  llvm::SmallVectorImpl<const clang::Expr *> &Found);

} // namespace mezzo
