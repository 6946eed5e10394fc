#pragma once

#include "rewrites/edits/Edits.h"

namespace mezzo {

/// The patch that makes the `Sorted` edits, for `git apply` or `patch -p1`.
std::string unifiedDiff(llvm::StringRef Path, llvm::StringRef Source,
                        llvm::ArrayRef<Edit> Sorted);

} // namespace mezzo
