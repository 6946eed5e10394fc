#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace mezzo {

struct FileChange {
  std::string Path; ///< A real path, so that links to it stay links.
  std::string Before;
  std::string After;
};

/// Changes every file or none, and keeps their modes. It fails if a file is
/// read-only, or no longer holds `Before`.
llvm::Error writeAll(llvm::ArrayRef<FileChange> Changes);

} // namespace mezzo
