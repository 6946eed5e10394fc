#pragma once

#include "matchers/sites/FunctionFacts.h"
#include "llvm/ADT/StringSet.h"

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

/// Finds training calls in the `#if` branches that this build leaves out. They
/// have no AST, so they cannot be converted, yet another build would run them
/// beside calls that were. The result is a pseudo-function of those calls.
/// `Schedulers` are the variables and fields whose `step` is no optimizer's.
Function scanInactiveCode(llvm::ArrayRef<clang::SourceRange> Skipped,
                          const llvm::StringSet<> &Schedulers,
                          SourceIndex &Index);

} // namespace mezzo
