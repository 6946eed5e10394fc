// The option `Style`. A program has one, so every check's key for it means the
// same, as do `mezzo.Style` and plain `Style`.
#pragma once

#include "clang-tidy/ClangTidyOptions.h"
#include "rewrites/plan/Policy.h"
#include "llvm/Support/Error.h"

namespace mezzo {

std::vector<std::string> styleKeys();

/// The nearest configuration file wins, and within one a check's own key. An
/// unknown value is an error, and so are checks that disagree.
llvm::Expected<Style> readStyle(const clang::tidy::ClangTidyOptions &Options);

/// Under the key of the first enabled check, so that there is one to edit.
void storeStyle(Style Chosen, const clang::tidy::ClangTidyOptions &Options,
                clang::tidy::ClangTidyOptions::OptionMap &Stored);

} // namespace mezzo
