// States how a site is spelled, which is all that an edit needs to know.
#pragma once

#include "matchers/torch/UnitContext.h"

namespace mezzo {

inline constexpr const char *InMacroBody =
    "it is written in the body of a macro";

/// Fills in what it takes to put `Expression` in a region. `Function` is null
/// outside any.
void describeWrapping(const clang::Expr &Expression,
                      const clang::FunctionDecl *Function, UnitContext &File,
                      Site &Result);

/// Why `Expression` cannot be passed through one of mezzo's casts, or empty.
llvm::StringRef obstacleToCasting(const clang::Expr &Expression,
                                  UnitContext &File);

/// The place for a new first statement, if the body is written out.
std::optional<InsertionPoint>
insertionAtStartOf(const clang::FunctionDecl &Function, SourceIndex &Index);

/// The place for a statement that follows this one, if it is written out.
std::optional<InsertionPoint> insertionAfter(const clang::Stmt &Statement,
                                             SourceIndex &Index);

/// Fills in what it takes to turn `Call` into a call of a free function.
void describeCallSyntax(const clang::CallExpr &Call, UnitContext &File,
                        Site &Result);

/// For a call of `model.parameters()`, finds the model's text and a place
/// for a statement that uses it, if there are both.
std::optional<site::Parameters>
describeModelUse(const clang::CXXMemberCallExpr &Call,
                 llvm::ArrayRef<const clang::Stmt *> Ancestors,
                 const clang::FunctionDecl *Function, UnitContext &File);

} // namespace mezzo
