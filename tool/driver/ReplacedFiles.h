#pragma once

#include "llvm/Support/VirtualFileSystem.h"

#include <map>

namespace mezzo {

/// By real path. A null must follow each text.
using Contents = std::map<llvm::StringRef, llvm::StringRef>;

/// The disk, with these files' contents replaced under all of their names. It
/// has a working directory of its own.
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem>
diskWith(const Contents &Replaced);

} // namespace mezzo
