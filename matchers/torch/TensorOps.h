// What LibTorch's tensor ops and layers do with element types.
#pragma once

#include "matchers/torch/UnitContext.h"

#include <optional>

namespace mezzo {

/// For a tensor's method, a free op or a library module's `forward`.
OpKind opKindOf(const clang::FunctionDecl &Callee, TorchApi &Torch);

/// Empty unless the call is of such a function.
std::optional<OpKind> opKindOf(const clang::CallExpr &Call, UnitContext &File);

/// Whether it is a library layer's `weight`, `bias` or the like.
bool isLayerWeight(const clang::FieldDecl &Field);

/// The type that a raw access reads, or null if it is untyped.
clang::QualType elementTypeOf(const clang::FunctionDecl &Accessor);

struct Operand {
  const clang::Expr *Value;
  /// Null for the object.
  const clang::ParmVarDecl *Parameter;
};

/// The op's object and arguments that hold tensors, as they are written. The
/// elements of a braced list count one by one.
llvm::SmallVector<Operand> operandsOf(const clang::CallExpr &Call,
                                      UnitContext &File);

/// What the op does to the tensors that flow through it.
FlowKind flowKindOf(OpKind Op, const clang::CallExpr &Call, UnitContext &File);

/// Whether it is written `x * x`.
bool isSquare(const clang::CallExpr &Call, UnitContext &File);

/// Whether a number that the op takes is beyond fp16's range. With
/// `OrUnknown`, a real number that is not a constant counts too.
bool hasNumberOutsideFp16(const clang::CallExpr &Call, bool OrUnknown);

} // namespace mezzo
