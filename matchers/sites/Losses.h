// Recognises hand-written losses by their shape. Whether one reaches a backward
// call is for the whole program's flows to say.
#pragma once

#include "matchers/torch/TorchApi.h"
#include "llvm/ADT/MapVector.h"

namespace mezzo {

/// Whether `Expression` is a reduction to one number, a library loss, or
/// arithmetic on those alone: `(a - b).pow(2).mean() + 0.1 * w.abs().sum()`.
bool isScalarLoss(const clang::Expr *Expression, TorchApi &Torch);

/// Whether `Expression` has tensor arithmetic that a region would run in 16
/// bits. Other maths is fp32 by the op rules.
bool has16BitArithmetic(const clang::Expr *Expression);

/// How often each local variable is named.
using UseCounts = llvm::MapVector<const clang::VarDecl *, unsigned>;
void countUses(const clang::Stmt &Root, UseCounts &Counts);

/// The parts of a loss: the initialisers, with 16-bit arithmetic, of the locals
/// that only `Loss` reads, directly or through one another.
llvm::SmallVector<const clang::Expr *> lossPartsOf(const clang::Expr &Loss,
                                                   const UseCounts &InFunction);

} // namespace mezzo
