#pragma once

#include "clang-tidy/ClangTidyModule.h"

namespace mezzo {

/// The checks of the plugins that `--load` named, other than mezzo's own.
const clang::tidy::ClangTidyCheckFactories &loadedChecks();

/// Of mezzo's checks and those, the names that `Globs` enable, sorted.
std::vector<llvm::StringRef> checkNames(llvm::StringRef Globs);
std::vector<llvm::StringRef> allCheckNames();

} // namespace mezzo
