// What a call runs, on which object and with which arguments. A module holder,
// a mezzo::Engine and mezzo::checkpoint only pass a call on, so these look
// through them.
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
