#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>

namespace mezzo {

/// The folder for Clang's `--gcc-install-dir` that belongs to `Compiler`. Empty
/// unless that is a GCC for this machine.
std::string gccInstallationOf(llvm::StringRef Compiler);

} // namespace mezzo
