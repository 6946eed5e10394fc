// The way from facts to findings, which mezzo-tidy and the plugin share.
#pragma once

#include "rewrites/checks/CheckTable.h"
#include "rewrites/checks/Filters.h"
#include "rewrites/plan/Plan.h"

namespace mezzo {

/// A plan, with a message and edits for each decision.
struct Proposal {
  Plan Planned;
  /// One for each decision, in the same order. They point into `Planned`.
  std::vector<Finding> Findings;
};

/// The checks and the style that these options ask for. In a build, a wildcard
/// turns on mezzo-data-parallel too.
llvm::Expected<Policy> policyOf(const clang::tidy::ClangTidyOptions &Options,
                                bool IsBuild = false);

/// Plans around every edit that `Exclusions` rules out, so that what is left is
/// a whole conversion. The result points into `Files`.
Proposal propose(llvm::ArrayRef<FileFacts> Files, PlanRequest Request,
                 Filters &Exclusions, SourceTexts &Texts);

} // namespace mezzo
