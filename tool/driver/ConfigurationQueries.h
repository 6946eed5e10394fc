// The flags that ask about a source's configuration, and parse nothing.
#pragma once

#include "tool/driver/Configuration.h"

namespace mezzo {

void listChecks(const clang::tidy::ClangTidyOptions &Options);

/// With the options of the enabled checks, and no others.
void dumpConfiguration(clang::tidy::ClangTidyOptions Options);

/// Reports unknown checks and options, and returns whether there were none.
/// clang-tidy's own pass, since one file serves both tools.
bool verifyConfiguration(llvm::ArrayRef<Configuration::Layer> Layers);

} // namespace mezzo
