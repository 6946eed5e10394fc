// What is added to mezzo's own edits before they are made.
#pragma once

#include "rewrites/edits/Findings.h"
#include "tool/output/Reporter.h"

namespace mezzo {

/// Adds the fixes of the compiler and of plugins, each whole or not at all. One
/// that touches an earlier edit is dropped, with a note. Returns how many were
/// added.
unsigned addOtherFixes(EditsByFile &Changes, TidyDiagnostics &Others,
                       bool FromNotes, SourceTexts &Texts);

/// The edits, and what clang-format does in that style to the lines they touch.
llvm::Expected<Edits> withFormatting(const Edits &Sorted, llvm::StringRef Path,
                                     llvm::StringRef Source,
                                     llvm::StringRef FormatStyle);

} // namespace mezzo
