#include "rewrites/Checks.h"

#include "clang-tidy/ClangTidyDiagnosticConsumer.h"
#include "rewrites/AutocastForwardCheck.h"
#include "rewrites/LossPrecisionCheck.h"
#include "rewrites/ScaleBackwardCheck.h"

using namespace clang;

namespace mezzo {

template <class Check>
void Checks::addIfEnabled(StringRef Name, tidy::ClangTidyContext &Context) {
  if (Context.isCheckEnabled(Name))
    Enabled.push_back(std::make_unique<Check>(Name, &Context, Collector));
}

Checks::Checks(tidy::ClangTidyContext &Context) {
  addIfEnabled<AutocastForwardCheck>("mezzo-autocast-forward", Context);
  addIfEnabled<LossPrecisionCheck>("mezzo-loss-precision", Context);
  addIfEnabled<ScaleBackwardCheck>("mezzo-scale-backward", Context);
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
