#pragma once

#include "rewrites/checks/Filters.h"
#include "rewrites/checks/PlannedCheck.h"
#include "rewrites/plan/Plan.h"

namespace mezzo {

/// A plan, as the checks put it to the user.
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

  /// What these options ask for. It has no topics if no check is enabled.
  llvm::Expected<Policy>
  policyOf(const clang::tidy::ClangTidyOptions &Options) const;

  /// Plans around every edit that `Hiding` excludes, so that what is left is a
  /// whole conversion. The result points into `Files`.
  Proposal propose(llvm::ArrayRef<FileFacts> Files, PlanRequest Request,
                   Filters &Hiding, SourceTexts &Texts) const;

  PlannedCheck &checkFor(const Decision &Made) const;

private:
  FactCollector Collector;
  std::vector<std::unique_ptr<PlannedCheck>> All;
};

} // namespace mezzo
