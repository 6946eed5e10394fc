#include "rewrites/checks/Proposal.h"

#include "clang-tidy/GlobList.h"
#include "rewrites/checks/StyleOption.h"
#include "rewrites/edits/RuntimeNamespace.h"

using namespace clang;

namespace mezzo {

static std::string nameOf(const Site &Subject) {
  if (Subject.is<site::AutogradGrad, site::Backward>())
    return "this gradient";
  return Subject.calleeName().empty()
             ? "this call"
             : "this call of '" + Subject.calleeName() + "'";
}

static Finding describe(const Decision &Made, SourceTexts &Texts) {
  switch (Made.What) {
  case Action::CallStaysFp32:
    return {&Made, nameOf(*Made.Subject) + " stays in fp32: " + Made.Reason};
  case Action::StaysFp32BetweenLayers:
    return {&Made, nameOf(*Made.Subject) +
                       " stays in fp32 between its layers: " + Made.Reason};
  case Action::ProgramStaysFp32:
    return {&Made, (Made.KeepsOwnPrecision
                        ? "the program keeps its own mixed precision: "
                        : "the whole program stays in fp32: ") +
                       Made.Reason};
  case Action::Caution:
  case Action::Mismatch:
    return {&Made, Made.Reason};
  default:
    return checkFor(Made).DescribeEdit(Made,
                                       Texts.textOf(Made.Subject->Where.File));
  }
}

llvm::Expected<Policy> policyOf(const tidy::ClangTidyOptions &Options,
                                bool IsBuild) {
  llvm::Expected<Style> Preferred = readStyle(Options);
  if (!Preferred)
    return Preferred.takeError();
  Policy Wanted;
  Wanted.Preferred = *Preferred;
  Wanted.IsBuild = IsBuild;
  for (const CheckEntry &Entry : checkTable())
    if (Entry.isEnabledBy(Options.Checks.value_or("")))
      Wanted.Enabled.insert(Entry.Id);
  // Ranks that combine no gradients must not get shares of the data.
  if (IsBuild && Wanted.isEnabled(CheckId::ScaleBackward) &&
      tidy::GlobList(Options.Checks.value_or(""))
          .contains("mezzo-data-parallel"))
    Wanted.ImpliesDataParallel =
        Wanted.Enabled.insert(CheckId::DataParallel).second;
  return Wanted;
}

Proposal propose(ArrayRef<FileFacts> Files, PlanRequest Request,
                 Filters &Exclusions, SourceTexts &Texts) {
  Request.ReasonAgainst = [&](const Decision &Edit) {
    return clauseFor(
               Exclusions.exclusionOf(checkFor(Edit).Name, Edit.Subject->Where))
        .str();
  };
  Proposal Result{makePlan(Files, Request), {}};
  for (const Decision &Made : Result.Planned.Decisions)
    Result.Findings.push_back(describe(Made, Texts));
  addIncludes(Result.Findings, Texts);
  qualifyHiddenRuntime(Result.Findings, Files, Texts);
  return Result;
}

} // namespace mezzo
