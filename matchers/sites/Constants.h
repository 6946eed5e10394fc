// A count that depends on the ranks is no constant. These find out whether the
// program would still compile.
#pragma once

#include "matchers/torch/UnitContext.h"

namespace mezzo {

/// Whether `Child` must be a constant, since it is an operand of `Parent`.
bool mustBeConstant(const clang::Stmt &Parent, const clang::Stmt &Child,
                    const clang::ASTContext &Context);

/// Whether the variable's initialiser may cease to be a constant. Adds each
/// `constexpr` that must then become `const`.
bool mayCeaseToBeConstant(const clang::VarDecl &Variable, UnitContext &File,
                          std::vector<clang::SourceLocation> &Keywords);

} // namespace mezzo
