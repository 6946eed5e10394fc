// Finds a call's function, object and arguments. These look through the
// wrappers that only pass a call on: module holders, mezzo::Engine and
// mezzo::checkpoint.
#pragma once

#include "clang/AST/ExprCXX.h"

namespace mezzo {

/// Null for a call through a pointer.
const clang::FunctionDecl *calleeOf(const clang::CallExpr &Call);

/// The object of a member or operator call, or null.
const clang::Expr *receiverOf(const clang::CallExpr &Call);

/// Without the object.
llvm::ArrayRef<const clang::Expr *> argumentsOf(const clang::CallExpr &Call);

/// Whether it calls a model through its engine, and so in a region.
bool isEngineCall(const clang::CallExpr &Call);

} // namespace mezzo
