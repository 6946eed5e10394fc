// Edits name the runtime as `mezzo::`, which a project's own `mezzo` can hide.
#pragma once

#include "rewrites/edits/Findings.h"

namespace mezzo {

/// Whether the text may declare something called `mezzo`.
bool declaresRuntimeName(llvm::StringRef Source);

/// Writes `::mezzo::` in the fixes of every file that is compiled together with
/// such a declaration.
void qualifyHiddenRuntime(std::vector<Finding> &Findings,
                          llvm::ArrayRef<FileFacts> Files, SourceTexts &Texts);

} // namespace mezzo
