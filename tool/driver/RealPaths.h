#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>

namespace mezzo {

/// Absolute, and through no link. The part that does not exist yet is kept. A
/// relative path starts in `Folder`, or else in the working directory.
std::string realPathOf(llvm::StringRef Path, llvm::StringRef Folder = "");

/// The same, but a link at the end of the path stays.
std::string inRealFolder(llvm::StringRef Path, llvm::StringRef Folder = "");

} // namespace mezzo
