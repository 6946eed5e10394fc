#include "tool/Summary.h"

#include "rewrites/Paths.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mezzo {

static void printEdits(raw_ostream &Out, const Plan &Planned) {
  struct Line {
    Action What;
    StringRef One, Many;
  };
  constexpr Line Lines[] = {
      {Action::OpenRegion, "model call in 16 bits", "model calls in 16 bits"},
      {Action::KeepLoss, "loss kept in fp32", "losses kept in fp32"},
      {Action::KeepProduct, "product kept in fp32", "products kept in fp32"},
      {Action::ConvertBackward, "backward call", "backward calls"},
      {Action::ConvertClip, "gradient clip", "gradient clips"},
      {Action::ConvertStep, "optimizer step", "optimizer steps"},
      {Action::AttachModel, "model attached", "models attached"}};
  for (const Line &Each : Lines)
    if (const auto Count =
            count_if(Planned.Decisions, [&](const Decision &Made) {
              return Made.What == Each.What;
            }))
      Out << "  " << Count << " " << (Count == 1 ? Each.One : Each.Many)
          << "\n";
}

/// Returns whether there was any such finding.
static bool printFindings(raw_ostream &Out, StringRef Heading,
                          ArrayRef<Action> Kinds, ArrayRef<Finding> Findings,
                          SourceTexts &Texts) {
  bool Any = false;
  for (const Finding &Found : Findings) {
    const Decision &Made = *Found.Source;
    if (!is_contained(Kinds, Made.What))
      continue;
    if (!std::exchange(Any, true))
      Out << "mezzo-tidy: " << Heading << "\n";
    Out << "  " << Texts.describe(Made.Subject->Where) << ": " << Found.Message
        << "\n";
    for (const Note &Each : Made.Notes)
      Out << "    " << Texts.describe(Each.Where) << ": " << Each.Text << "\n";
  }
  return Any;
}

void printSummary(raw_ostream &Out, const Plan &Planned,
                  ArrayRef<Finding> Findings, SourceTexts &Texts,
                  bool WasWritten) {
  std::vector<std::string> Files;
  for (const auto &[Path, Changes] : editsByFile(Findings))
    Files.push_back(displayPath(Path));
  if (Files.empty()) {
    Out << "mezzo-tidy: nothing " << (Planned.IsPartlyConverted ? "more " : "")
        << "was converted\n";
  } else {
    Out << "mezzo-tidy: "
        << (WasWritten ? "converted " : "--fix would convert ")
        << join(Files, ", ") << "\n";
    printEdits(Out, Planned);
  }

  const bool LeftSome = printFindings(
      Out,
      "left in fp32:", {Action::Decline, Action::Descend, Action::Withhold},
      Findings, Texts);
  printFindings(Out, "to check by hand:", {Action::Caution}, Findings, Texts);
  if (!LeftSome)
    Out << (Planned.HasRegions
                ? "mezzo-tidy: no model call was left in fp32\n"
                : "mezzo-tidy: no call of a model was converted, so everything "
                  "stays in fp32\n");
  if (!Planned.SawMain && !Files.empty())
    Out << "mezzo-tidy: no main was in sight, so any code that calls these "
           "files "
           "must use mezzo::backward and mezzo::step too\n";
  if (WasWritten && !Files.empty())
    Out << "mezzo-tidy: next, link the program with mezzo::runtime\n";
}

} // namespace mezzo
