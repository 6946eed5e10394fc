#include "rewrites/checks/PlannedCheck.h"

using namespace clang;

namespace mezzo {

static std::string nameOf(const Site &Subject) {
  if (Subject.is<site::AutogradGrad, site::Backward>())
    return "this gradient";
  return Subject.calleeName().empty()
             ? "this call"
             : "this call of '" + Subject.calleeName() + "'";
}

Finding PlannedCheck::describe(const Decision &Made, SourceTexts &Texts) const {
  switch (Made.What) {
  case Action::CallStaysFp32:
    return {&Made, nameOf(*Made.Subject) + " stays in fp32: " + Made.Reason};
  case Action::StaysFp32BetweenLayers:
    return {&Made, nameOf(*Made.Subject) +
                       " stays in fp32 between its layers: " + Made.Reason};
  case Action::ProgramStaysFp32:
    return {&Made, "the whole program stays in fp32: " + Made.Reason};
  case Action::Caution:
  case Action::Mismatch:
    return {&Made, Made.Reason};
  default:
    return Entry.DescribeEdit(Made, Texts.textOf(Made.Subject->Where.File));
  }
}

void PlannedCheck::report(const Finding &Found, const EditsByFile &Fix,
                          SourceTexts &Texts) {
  const Decision &Made = *Found.Decided;
  {
    const Span &Where = Made.Subject->Where;
    const DiagnosticBuilder Warning =
        diag(Texts.locationOf(Where.File, Where.Begin), "%0");
    Warning << Found.Message;
    for (const auto &[Path, Sorted] : Fix)
      for (const Edit &Change : Sorted)
        Warning << FixItHint::CreateReplacement(
            CharSourceRange::getCharRange(Texts.locationOf(Path, Change.Begin),
                                          Texts.locationOf(Path, Change.End)),
            Change.Text);
  }
  for (const Note &Each : Made.Notes)
    diag(Texts.locationOf(Each.Where.File, Each.Where.Begin), "%0",
         DiagnosticIDs::Note)
        << Each.Text;
}

} // namespace mezzo
