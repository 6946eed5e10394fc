// Converts edits to forms that Clang's own tools apply correctly. Those ignore
// Edit::Order, and repeat an insertion that reaches them twice.
#pragma once

#include "rewrites/edits/Edits.h"
#include "clang/Tooling/Core/Replacement.h"

namespace mezzo {

/// Widens each insertion or deletion into a replacement, since Clang's tools
/// merge equal replacements.
Edits makeRepeatable(llvm::ArrayRef<Edit> Sorted, llvm::StringRef Source);

clang::tooling::Replacements toReplacements(llvm::StringRef Path,
                                            llvm::ArrayRef<Edit> Sorted);
Edits toEdits(const clang::tooling::Replacements &Replaced);

} // namespace mezzo
