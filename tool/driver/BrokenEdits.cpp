#include "tool/driver/BrokenEdits.h"

using namespace llvm;

namespace mezzo {

/// Makes every `#include`, and the fixes of the first `Count` findings.
static std::optional<Project::Failure> failureWith(ArrayRef<Finding> Findings,
                                                   size_t Count,
                                                   Project &Sources,
                                                   StringRef OnlySource = "") {
  EditsByFile Changes = editsByFile(Findings.take_front(Count));
  for (const Finding &Later : Findings.drop_front(Count))
    if (Later.Include)
      Changes[Later.Decided->Subject->Where.File].push_back(*Later.Include);
  std::map<StringRef, std::string> Texts;
  Contents Converted;
  for (const auto &[Path, Sorted] : Changes)
    Converted[Path] = Texts[Path] =
        applyEdits(Sources.texts().textOf(Path), Sorted);
  return Sources.firstFailureWith(Converted, OnlySource);
}

bool ruleOutBrokenEdit(ArrayRef<Finding> Findings, Project &Sources) {
  std::optional<Project::Failure> Failed =
      failureWith(Findings, Findings.size(), Sources);
  // If the runtime's header alone fails, no other plan can help.
  if (!Failed || failureWith(Findings, 0, Sources, Failed->Source))
    return false;
  // An error may lie far from its cause, so the cause is found by bisection.
  size_t Good = 0, Bad = Findings.size();
  while (Bad - Good > 1) {
    const size_t Middle = Good + ((Bad - Good) / 2);
    if (auto Earlier = failureWith(Findings, Middle, Sources, Failed->Source)) {
      Failed = std::move(Earlier);
      Bad = Middle;
    } else {
      Good = Middle;
    }
  }
  const StringRef Error =
      StringRef(Failed->Errors).split("error: ").second.split('\n').first;
  return Sources.obstruct(*Findings[Good].Decided->Subject,
                          "the edit would not compile (" + Error.str() + ")");
}

} // namespace mezzo
