// Edits in the forms that Clang's own tools apply correctly. Those know nothing
// of ranks, and repeat an insertion that reaches them twice.
#pragma once

#include "rewrites/edits/Edits.h"
#include "clang/Tooling/Core/Replacement.h"

namespace mezzo {

/// The same change as edits that each replace some text with some other, so
/// that making one twice is like making it once.
Edits makeRepeatable(llvm::ArrayRef<Edit> Sorted, llvm::StringRef Source);

clang::tooling::Replacements toReplacements(llvm::StringRef Path,
                                            llvm::ArrayRef<Edit> Sorted);
Edits toEdits(const clang::tooling::Replacements &Replaced);

} // namespace mezzo
