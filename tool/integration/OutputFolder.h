#pragma once

#include "tool/driver/CompileCommands.h"

#include <set>

namespace mezzo {

/// What `--output-dir` does. Each named source gets a file there that
/// can be compiled with the source's own flags.
llvm::Error fillOutputFolder(const CommandLine &Given, Configuration &Settings);

} // namespace mezzo
