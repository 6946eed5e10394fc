#pragma once

#include "rewrites/Plan.h"
#include "rewrites/PlannedCheck.h"

namespace mezzo {

/// The checks that a configuration enables, and the facts that they share.
class Checks {
public:
  explicit Checks(clang::tidy::ClangTidyContext &Context);

  llvm::ArrayRef<std::unique_ptr<PlannedCheck>> enabled() const {
    return Enabled;
  }
  std::set<Topic> topics() const;
  std::vector<FileFacts> takeFacts() { return Collector.take(); }

  /// One finding for each decision, in the same order.
  std::vector<Finding> describe(const Plan &Planned, SourceTexts &Texts) const;
  PlannedCheck &checkFor(const Decision &Made) const;

private:
  FactCollector Collector;
  std::vector<std::unique_ptr<PlannedCheck>> Enabled;
};

} // namespace mezzo
