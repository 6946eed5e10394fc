#include "rewrites/Checks.h"

#include "clang-tidy/ClangTidyDiagnosticConsumer.h"
#include "rewrites/CheckTable.h"

using namespace clang;

namespace mezzo {

Checks::Checks(tidy::ClangTidyContext &Context) {
  for (const CheckEntry &Entry : checkTable())
    if (Context.isCheckEnabled(Entry.Name))
      Enabled.push_back(Entry.Make(Entry.Name, &Context, Collector));
}

std::set<Topic> Checks::topics() const {
  std::set<Topic> Topics;
  for (const auto &Check : Enabled)
    Topics.insert(Check->topic());
  return Topics;
}

PlannedCheck &Checks::checkFor(const Decision &Made) const {
  return **llvm::find_if(
      Enabled, [&](const auto &Check) { return Check->topic() == Made.About; });
}

std::vector<Finding> Checks::describe(const Plan &Planned,
                                      SourceTexts &Texts) const {
  std::vector<Finding> Findings;
  Findings.reserve(Planned.Decisions.size());
  for (const Decision &Made : Planned.Decisions)
    Findings.push_back(checkFor(Made).describe(Made, Texts));
  addIncludes(Findings, Texts);
  return Findings;
}

} // namespace mezzo
