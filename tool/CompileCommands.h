#pragma once

#include "tool/CommandLine.h"

namespace mezzo {

/// The project's compile commands, made fit for the Clang inside mezzo-tidy
/// whichever compiler they were written for.
llvm::Expected<std::unique_ptr<clang::tooling::CompilationDatabase>>
loadCompileCommands(CommandLine &Given);

} // namespace mezzo
