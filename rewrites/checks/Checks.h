#pragma once

#include "rewrites/checks/Filters.h"
#include "rewrites/checks/PlannedCheck.h"
#include "rewrites/plan/Plan.h"

namespace mezzo {

/// A plan, with a message and edits for each decision.
struct Proposal {
  Plan Planned;
  /// One for each decision, in the same order. They point into `Planned`.
  std::vector<Finding> Findings;
};

/// All of mezzo's checks, enabled or not: the way from ASTs to findings that
/// mezzo-tidy and the plugin share.
class Checks {
public:
  explicit Checks(clang::tidy::ClangTidyContext &Context);

  /// Call before a translation unit is parsed, and collect() after.
  void watch(clang::Preprocessor &Preprocessor);
  /// Matches only the project's declarations.
  FileFacts collect(clang::ASTContext &Context);

  /// The checks and the style that these options ask for.
  static llvm::Expected<Policy>
  policyOf(const clang::tidy::ClangTidyOptions &Options);

  /// Plans around every edit that `Exclusions` excludes, so that what is left
  /// is a whole conversion. The result points into `Files`.
  Proposal propose(llvm::ArrayRef<FileFacts> Files, PlanRequest Request,
                   Filters &Exclusions, SourceTexts &Texts) const;

  PlannedCheck &checkFor(const Decision &Made) const;

private:
  FactCollector Collector;
  std::vector<std::unique_ptr<PlannedCheck>> All;
};

} // namespace mezzo
