#pragma once

#include "matchers/sites/FunctionFacts.h"

namespace mezzo {

/// Finds one function's sites, flows and terms. Lambdas and instantiations that
/// need a scan of their own are added to `Discovered`.
Function
scanFunction(const clang::FunctionDecl &Definition, UnitContext &File,
             llvm::SmallVectorImpl<const clang::FunctionDecl *> &Discovered);

/// The same for the initialiser of a global.
Function
scanGlobal(const clang::VarDecl &Global, UnitContext &File,
           llvm::SmallVectorImpl<const clang::FunctionDecl *> &Discovered);

} // namespace mezzo
