#pragma once

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

#include <string>

namespace mezzo {

/// A real path, relative to the working directory if it lies under that.
inline std::string displayPath(llvm::StringRef Path) {
  llvm::SmallString<256> Here;
  if (!llvm::sys::fs::real_path(".", Here))
    Path.consume_front((Here + "/").str());
  return Path.str();
}

} // namespace mezzo
