// States how a site is spelled, which is all that an edit needs to know.
#pragma once

#include "matchers/torch/UnitContext.h"

namespace mezzo {

inline constexpr const char *InMacroBody =
    "it is written in the body of a macro";

/// Fills in what it takes to move `Expression` into a lambda.
void describeWrapping(const clang::Expr &Expression, UnitContext &File,
                      Site &Result);

/// Fills in what it takes to pass `Expression` through a function.
void describeArgument(const clang::Expr &Expression, UnitContext &File,
                      Site &Result);

/// The place for a new first statement, if the body is written out.
std::optional<InsertionPoint>
insertionAtStartOf(const clang::FunctionDecl &Function, SourceIndex &Index);

/// Fills in what it takes to turn `Call` into a call of a free function.
void describeCallSyntax(const clang::CallExpr &Call, UnitContext &File,
                        Site &Result);

/// For a call of `model.parameters()`, fills in the model's text and a place
/// for a statement that uses it. `Ancestors` is empty of blocks in a
/// constructor's initialisers.
void describeModelUse(const clang::CXXMemberCallExpr &Call,
                      llvm::ArrayRef<const clang::Stmt *> Ancestors,
                      const clang::FunctionDecl *Function, UnitContext &File,
                      Site &Result);

} // namespace mezzo
