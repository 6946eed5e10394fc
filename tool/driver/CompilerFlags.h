// Commands that were written for another compiler, or for another purpose.
#pragma once

#include "llvm/ADT/Twine.h"

#include <optional>
#include <string>
#include <vector>

namespace mezzo {

using Words = std::vector<std::string>;

/// The path `Relative` to the folder above that of `Program`, if it exists.
std::optional<std::string> besideProgram(llvm::StringRef Program,
                                         const llvm::Twine &Relative);

/// The path of the running mezzo-tidy.
std::string ownPath();

/// The word after the last `Flag`, or empty.
llvm::StringRef valueAfter(llvm::StringRef Flag, const Words &Command);

/// What the command's `-include` flags name.
Words forcedHeadersOf(const Words &Command);

/// Whether it is the header that CMake writes for precompiling, or its source.
bool isCMakePrecompiled(llvm::StringRef Path);

/// The command for its own compiler, but with no output, no warning, and no
/// input that a build would have to make first.
Words checkingSyntaxOnly(const Words &Command);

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
