// mezzo-data-parallel shards each data loader that is read in a loop with a
// backward call, and gives each rank its own GPU. It makes the program's
// figures those of the global batch, and has one rank handle a file that all
// name. Where it cannot, it warns.
//
// Finds:   matchers/sites/Loaders.cpp: recordLoaderUse
//          matchers/sites/Devices.cpp: recordDeviceUse
//          matchers/sites/FigureUses.cpp: recordFigures
//          matchers/sites/Files.cpp: recordFileUse
// Decides: rewrites/plan/LoaderPlanner.cpp: usesOf, decide
//          rewrites/plan/DevicePlanner.cpp: planDevices
//          rewrites/plan/FigurePlanner.cpp: isNeeded, actionAfterLoop
//          rewrites/plan/FilePlanner.cpp: run
#include "rewrites/checks/Describe.h"

namespace mezzo {

static Finding describeFigure(const Decision &Made, llvm::StringRef Source) {
  const Site &Subject = *Made.Subject;
  const std::string Noun = Made.What == Action::GlobalMean  ? "mean"
                           : Made.What == Action::GlobalSum ? "sum"
                                                            : "count";
  const std::string Function = "mezzo::global_" + Noun;
  if (const auto *Total = Subject.getIf<site::Total>())
    return {&Made,
            "'" + Total->Name + "' would cover one rank's share of the data; " +
                "pass it through '" + Function + "' after the loop",
            {insertStatement(Total->Insertion,
                             Total->Name + " = " + Function + "(" +
                                 Total->Name + ");",
                             Source)}};
  Finding Wrapped{&Made,
                  "this " + Noun + " would cover one rank's batch; " +
                      "wrap it in '" + Function + "'",
                  wrapInCall(Subject, Function)};
  if (Made.What == Action::GlobalCountLessOne) {
    Wrapped.Fix.front().Text.insert(0, "(");
    Wrapped.Fix.back().Text = " + 1) - 1)";
  }
  return Wrapped;
}

Finding describeDataParallel(const Decision &Made, llvm::StringRef Source) {
  const Site &Subject = *Made.Subject;
  if (makesGlobal(Made.What))
    return describeFigure(Made, Source);
  if (Made.What == Action::DropConstexpr)
    return {&Made,
            "this value depends on the number of ranks; make it 'const'",
            {replace(Subject, "const")}};
  if (Made.What == Action::HandleFileOnce || Made.What == Action::SaveOnOneRank)
    return describeFileUse(Made);
  if (Made.What == Action::ShardLoader)
    return {&Made,
            "every rank would train on all of this data; call "
            "'mezzo::make_data_loader'",
            {replace(Subject, "mezzo::make_data_loader")}};
  Edits Fix = wrapInCall(Subject, "mezzo::device");
  if (Subject.get<site::Device>().IsArgumentList) {
    Fix.front().Text += "torch::Device(";
    Fix.back().Text += ")";
  }
  return {&Made, "each rank needs a GPU of its own; call 'mezzo::device'",
          std::move(Fix)};
}

} // namespace mezzo
