#pragma once

#include "tool/CompileCommands.h"

#include <set>

namespace mezzo {

/// What `--output-dir` does. Each of the `Named` sources gets a file there that
/// can be compiled with the source's own flags.
llvm::Error fillOutputFolder(const CommandLine &Given,
                             const CompileCommands &Commands,
                             std::set<std::string> Named);

} // namespace mezzo
