#include "tool/output/Summary.h"

#include "rewrites/program/Paths.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mezzo {

static size_t countEdits(ArrayRef<Finding> Findings, ArrayRef<Action> Kinds) {
  return count_if(Findings, [&](const Finding &Found) {
    return !Found.Fix.empty() && is_contained(Kinds, Found.Decided->What);
  });
}

static void printEdits(raw_ostream &Out, ArrayRef<Finding> Findings) {
  struct Line {
    std::vector<Action> Counted;
    StringRef One, Many;
  };
  const Line Lines[] = {
      {{Action::OpenRegion, Action::UpcastModelResult},
       "model call in 16 bits",
       "model calls in 16 bits"},
      {{Action::ConvertModelCast, Action::LowerWeights},
       "model with 16-bit weights and fp32 masters",
       "models with 16-bit weights and fp32 masters"},
      {{Action::LowerOperand, Action::UpcastOperand, Action::LowerFactory,
        Action::SaturateMask},
       "explicit cast",
       "explicit casts"},
      {{Action::KeepProduct}, "product kept in fp32", "products kept in fp32"},
      {{Action::KeepCustomFunction, Action::KeepFunction},
       "function kept in fp32",
       "functions kept in fp32"},
      {{Action::UpcastResult, Action::UpcastArgument},
       "value upcast inside a model",
       "values upcast inside a model"},
      {{Action::ConvertBackward, Action::CheckBackward},
       "backward call",
       "backward calls"},
      {{Action::ConvertDerivative}, "derivative", "derivatives"},
      {{Action::ConvertClip, Action::ConvertValueClip, Action::StepInClip},
       "gradient clip",
       "gradient clips"},
      {{Action::ConvertStep, Action::DropStep, Action::StepIfNotClipped},
       "optimizer step",
       "optimizer steps"},
      {{Action::ConvertSwitch},
       "use of LibTorch's autocast replaced; MEZZO_PRECISION now chooses the "
       "type",
       "uses of LibTorch's autocast replaced; MEZZO_PRECISION now chooses the "
       "type"},
      {{Action::ConvertExclusion},
       "scope without autocast kept in fp32",
       "scopes without autocast kept in fp32"},
      {{Action::DropScale},
       "use of a loss scale replaced",
       "uses of a loss scale replaced"},
      {{Action::AttachModel}, "model attached", "models attached"},
      {{Action::MarkWeight},
       "use of a parameter marked",
       "uses of parameters marked"},
      {{Action::ConvertCheckpoint, Action::SaveOnOneRank},
       "save or load",
       "saves and loads"},
      {{Action::ShardLoader},
       "data loader shared out",
       "data loaders shared out"},
      {{Action::UseOwnDevice}, "device for each rank", "devices for each rank"},
      {{Action::GlobalMean, Action::GlobalSum, Action::GlobalCount,
        Action::GlobalCountLessOne},
       "figure taken over all ranks",
       "figures taken over all ranks"},
      {{Action::HandleFileOnce},
       "use of a file that ranks share",
       "uses of files that ranks share"}};
  for (const Line &Each : Lines)
    if (const size_t Count = countEdits(Findings, Each.Counted))
      Out << "  " << Count << " " << (Count == 1 ? Each.One : Each.Many)
          << "\n";
}

/// Returns whether there was any such finding.
static bool printFindings(raw_ostream &Out, StringRef Heading,
                          ArrayRef<Action> Kinds, ArrayRef<Finding> Findings,
                          SourceTexts &Texts) {
  bool Any = false;
  std::string Previous;
  for (const Finding &Found : Findings) {
    const Decision &Made = *Found.Decided;
    // A region needs explaining only where casts were asked for.
    if (!is_contained(Kinds, Made.What) ||
        (Made.What == Action::OpenRegion && Made.Reason.empty()))
      continue;
    if (!std::exchange(Any, true))
      Out << "mezzo-tidy: " << Heading << "\n";
    // Advice that the fix has taken would read as a task.
    const StringRef Message = Found.Message;
    const std::string Line =
        Texts.describe(Made.Subject->Where) + ": " +
        (Found.Fix.empty() ? Message : Message.rsplit("; wrap it in ").first)
            .str();
    if (std::exchange(Previous, Line) == Line && Made.Notes.empty())
      continue;
    Out << "  " << Line << "\n";
    for (const Note &Each : Made.Notes)
      Out << "    " << Texts.describe(Each.Where) << ": " << Each.Text << "\n";
  }
  return Any;
}

static void printUnreached(raw_ostream &Out, const Plan &Planned,
                           Delivery How) {
  // A build sees the whole program, so a file that its `main` misses is unused.
  if (Planned.Unreached.empty() || (Planned.SawMain && How == Delivery::Copied))
    return;
  Out << "mezzo-tidy: "
      << (Planned.SawMain
              ? "no main reaches " +
                    join(to_vector(map_range(Planned.Unreached, displayPath)),
                         ", ")
              : "no main was in sight")
      << ", so any code that calls "
      << (Planned.Unreached.size() == 1 ? "this file" : "these files")
      << " must use mezzo::backward and mezzo::step too\n";
}

static StringRef verbFor(Delivery How) {
  if (How == Delivery::Proposed)
    return "--fix would convert";
  return How == Delivery::Written ? "converted" : "made converted copies of";
}

void printSummary(raw_ostream &Out, const Plan &Planned,
                  ArrayRef<Finding> Findings, SourceTexts &Texts,
                  Delivery How) {
  std::vector<std::string> Files;
  for (const auto &[Path, Changes] : editsByFile(Findings))
    Files.push_back(displayPath(Path));
  if (Files.empty()) {
    Out << "mezzo-tidy: nothing " << (Planned.IsPartlyConverted ? "more " : "")
        << "was converted\n";
  } else {
    Out << "mezzo-tidy: " << verbFor(How) << " " << join(Files, ", ") << "\n";
    printEdits(Out, Findings);
  }

  const bool KeepsOwn = any_of(Findings, [](const Finding &Found) {
    return Found.Decided->KeepsOwnPrecision;
  });
  const bool LeftSome =
      printFindings(Out, KeepsOwn ? "left as it is:" : "left in fp32:",
                    {Action::CallStaysFp32, Action::StaysFp32BetweenLayers,
                     Action::ProgramStaysFp32},
                    Findings, Texts);
  printFindings(Out, "kept exact inside a model:", {Action::KeepProduct},
                Findings, Texts);
  printFindings(Out, "in a region, not on casts:", {Action::OpenRegion},
                Findings, Texts);
  printFindings(Out, "in fp32 only if it runs:", {Action::PrepareCapture},
                Findings, Texts);
  printFindings(Out, "to check by hand:", {Action::Caution}, Findings, Texts);
  if (!Planned.IsLowered && !KeepsOwn &&
      countEdits(Findings, {Action::OpenRegion, Action::UpcastModelResult,
                            Action::ConvertModelCast, Action::LowerWeights,
                            Action::LowerOperand}) == 0)
    Out << "mezzo-tidy: no call of a model was converted, so everything stays "
           "in fp32\n";
  else if (!LeftSome)
    Out << "mezzo-tidy: no model call was left in fp32\n";
  printUnreached(Out, Planned, How);
  if (How == Delivery::Written && !Files.empty())
    Out << "mezzo-tidy: the converted code must be linked with "
           "mezzo::runtime\n";
}

} // namespace mezzo
