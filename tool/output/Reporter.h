// Diagnostics in clang-tidy's own form, for its printer and its YAML.
#pragma once

#include "clang-tidy/ClangTidyDiagnosticConsumer.h"
#include "rewrites/edits/Findings.h"

namespace mezzo {

using TidyDiagnostics = std::vector<clang::tidy::ClangTidyError>;

/// With the finding's own edits as its fix, which are only to be shown.
clang::tidy::ClangTidyError toDiagnostic(const Finding &Found,
                                         llvm::StringRef Check,
                                         bool IsPromotedToError);

bool isError(const clang::tidy::ClangTidyError &Reported);

/// By path and offset, and each once.
void sortDiagnostics(TidyDiagnostics &All);

/// To stdout, and their counts to stderr. Returns how many warnings were
/// promoted to errors.
unsigned printDiagnostics(const TidyDiagnostics &Sorted,
                          const clang::tidy::ClangTidyOptions &Options);

/// YAML for clang-apply-replacements. One diagnostic carries all of `Changes`,
/// since that is the only unit that other tools keep or drop whole.
std::string exportDiagnostics(TidyDiagnostics Sorted,
                              const EditsByFile &Changes, SourceTexts &Texts,
                              llvm::StringRef MainSource);

} // namespace mezzo
