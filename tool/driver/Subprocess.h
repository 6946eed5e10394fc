#pragma once

#include "tool/driver/CompilerFlags.h"
#include "llvm/Support/Error.h"

namespace mezzo {

/// Runs the command on this process's streams, and returns its exit code.
llvm::Expected<int> runCommand(const Words &Command);

/// Runs the command in `Folder`, and returns what it wrote to stderr. If it
/// fails, the error has that text.
llvm::Expected<std::string> messagesOf(const Words &Command,
                                       const std::string &Folder);

/// With the words of each `@file` in its place.
llvm::Expected<Words> withResponseFiles(const Words &Command);

} // namespace mezzo
