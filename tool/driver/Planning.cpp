#include "tool/driver/Planning.h"

#include "tool/driver/BrokenEdits.h"
#include "tool/output/Reporter.h"

using namespace llvm;
using namespace clang::tidy;

namespace mezzo {

Error Planning::run(bool TriesEdits) {
  for (bool HasNewFacts = true; HasNewFacts;) {
    PlanRequest Request;
    Request.Sources = Sources.named();
    Request.Unreadable = Sources.unreadable();
    Request.Extent = Extent;
    Exclusions = std::make_unique<Filters>(Given.Global, Sources.texts());
    for (const FileFacts &File : Sources.facts()) {
      const ClangTidyOptions &Options = Sources.optionsOf(File.MainFile);
      Request.WantedBy[File.MainFile] =
          cantFail(policyOf(Options, Given.IsForBuild));
      Exclusions->add(File, Options,
                      Extent == PlanScope::WholePrograms ||
                          Sources.named().count(File.MainFile));
    }
    Proposed = propose(Sources.facts(), std::move(Request), *Exclusions,
                       Sources.texts());
    if (Error Problem =
            Sources.readOthers(Proposed.Planned.Needs).moveInto(HasNewFacts))
      return Problem;
    if (!HasNewFacts && TriesEdits)
      HasNewFacts = ruleOutBrokenEdit(Proposed.Findings, Sources);
  }
  return Error::success();
}

std::optional<ClangTidyError> Planning::diagnosticOf(const Finding &Found) {
  const Span &Where = Found.Decided->Subject->Where;
  const StringRef Check = checkFor(*Found.Decided).Name;
  if (Exclusions->exclusionOf(Check, Where) != Exclusion::None)
    return std::nullopt;
  return toDiagnostic(Found, Check,
                      Exclusions->isPromotedToError(Check, Where));
}

TidyDiagnostics Planning::unmatchedNoLints() const {
  TidyDiagnostics Errors;
  for (const clang::tooling::Diagnostic &Unmatched : Exclusions->noLintErrors())
    Errors
        .emplace_back(Unmatched.DiagnosticName, ClangTidyError::Error, "",
                      /*IsWarningAsError=*/false)
        .Message = Unmatched.Message;
  return Errors;
}

} // namespace mezzo
