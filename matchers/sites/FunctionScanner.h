#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

/// Walks one function for its calls, its sites and the flow of its tensors.
/// Functions that it meets and that no matcher may reach are added to `Met`.
Function scanFunction(const clang::FunctionDecl &Definition, Unit &File,
                      llvm::SmallVectorImpl<const clang::FunctionDecl *> &Met);

/// The same for the initialiser of a global.
Function scanGlobal(const clang::VarDecl &Global, Unit &File,
                    llvm::SmallVectorImpl<const clang::FunctionDecl *> &Met);

} // namespace mezzo
