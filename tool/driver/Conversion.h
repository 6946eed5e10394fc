#pragma once

#include "tool/driver/Configuration.h"

namespace mezzo {

/// One run of mezzo-tidy: facts, plan, diagnostics, edits. Returns the exit
/// code. After an error no source has changed.
llvm::Expected<int> runConversion(const CommandLine &Given,
                                  Configuration &Settings);

} // namespace mezzo
