#pragma once

#include "tool/CommandLine.h"

namespace mezzo {

/// One run of mezzo-tidy: facts, plan, diagnostics, edits. Returns the exit
/// code. After an error no file has changed.
llvm::Expected<int> runConversion(CommandLine Given);

} // namespace mezzo
