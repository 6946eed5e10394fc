// Commands that were written for another compiler, or for another purpose.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>
#include <vector>

namespace mezzo {

using Words = std::vector<std::string>;

/// Removes ccache and its like from the front.
void dropLaunchers(Words &Command);

/// `Flags` has no compiler at its front.
Words withoutInputFiles(const Words &Flags);

/// The command, as the Clang inside mezzo-tidy needs it to see what the real
/// compiler sees. It runs in `Folder`. With `OwnsSystemHeaders`, the `-isystem`
/// folders become plain ones.
Words adaptedToClang(const Words &Command, llvm::StringRef Folder,
                     bool OwnsSystemHeaders);

} // namespace mezzo
