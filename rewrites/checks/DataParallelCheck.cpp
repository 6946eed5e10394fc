// mezzo-data-parallel shards each data loader that is read in a loop with a
// backward call, and gives each rank its own GPU. It makes the program's
// figures those of the global batch, and has one rank handle a file that all
// name. Where it cannot, it warns.
//
// Finds:   matchers/sites/Loaders.cpp: recordLoaderUse
//          matchers/sites/Devices.cpp: recordDeviceUse
//          matchers/sites/FigureUses.cpp: recordFigures
//          matchers/sites/Updates.cpp: updateIn
//          matchers/sites/Files.cpp: recordFileUse
// Decides: rewrites/plan/LoaderPlanner.cpp: usesOf, decide, watchPasses
//          rewrites/plan/DevicePlanner.cpp: planDevices
//          rewrites/plan/FigurePlanner.cpp: isNeeded, actionAfterLoop
//          rewrites/plan/StatePlanner.cpp: differs, actionFor
//          rewrites/plan/FilePlanner.cpp: run
#include "rewrites/checks/Describe.h"
#include "rewrites/edits/RawLexer.h"

namespace mezzo {

static bool usesName(llvm::StringRef Source, llvm::StringRef Name) {
  clang::Lexer Raw = rawLexerOf(Source);
  for (clang::Token Next;
       Raw.LexFromRawLexer(Next), Next.isNot(clang::tok::eof);)
    if (Next.is(clang::tok::raw_identifier) && Next.getRawIdentifier() == Name)
      return true;
  return false;
}

static Finding describeCollected(const Decision &Made, llvm::StringRef Source) {
  const auto &Whole = Made.Subject->get<site::Collected>();
  const auto Found = [&](const std::string &Means, Edits Fix) {
    return Finding{&Made,
                   "'" + Whole.Name +
                       "' would cover one rank's share of the data; combine "
                       "it with '" +
                       Means + "' after the loop",
                   std::move(Fix)};
  };
  const std::string Argument = "(" + Whole.Name + ");";
  if (Made.What == Action::GlobalMean)
    return Found("mezzo::global_mean",
                 {insertStatement(
                     Whole.Insertion,
                     Whole.Name + " = mezzo::global_mean" + Argument, Source)});
  if (Made.What == Action::MaxOverRanks || Made.What == Action::MinOverRanks) {
    const std::string Function = Made.What == Action::MaxOverRanks
                                     ? "mezzo::max_over_ranks"
                                     : "mezzo::min_over_ranks";
    return Found(Function, {insertStatement(Whole.Insertion,
                                            Function + Argument, Source)});
  }
  const std::string Class =
      Made.What == Action::SumOverRanks    ? "mezzo::SumOverRanks"
      : Made.What == Action::ListOverRanks ? "mezzo::ListOverRanks"
                                           : "mezzo::RowsOverRanks";
  std::string Object = Made.Reason;
  while (usesName(Source, Object))
    Object.insert(0, "ranks_");
  const unsigned Loop = Whole.Loop.Begin;
  Edits Fix{insertStatement({Loop, Loop, Placement::BeforeStatement},
                            Class + " " + Object + Argument, Source)};
  if (Made.What == Action::ListOverRanks)
    Fix.push_back(
        insertStatement({Whole.BodyBegin, Loop, Placement::AfterBrace},
                        Object + ".next_batch();", Source));
  Fix.push_back(
      insertStatement(Whole.Insertion, Object + ".combine();", Source));
  return Found(Class, std::move(Fix));
}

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

static Finding describePass(const Decision &Made) {
  const Site &Pass = *Made.Subject;
  const bool IsCall = Pass.get<site::LeavablePass>().Syntax.HasReceiver;
  Edits Fix = IsCall ? redirectCall(Pass, "mezzo::batches_of")
                     : wrapInCall(Pass, "mezzo::batches_of");
  if (IsCall)
    Fix.back().Text += ").begin(";
  return {&Made,
          "if this pass is left early, the ranks' random numbers would stay "
          "apart; call 'mezzo::batches_of'",
          std::move(Fix)};
}

Finding describeDataParallel(const Decision &Made, llvm::StringRef Source) {
  const Site &Subject = *Made.Subject;
  if (Subject.is<site::Collected>())
    return describeCollected(Made, Source);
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
  if (Made.What == Action::WatchPass)
    return describePass(Made);
  Edits Fix = wrapInCall(Subject, "mezzo::device");
  if (Subject.get<site::Device>().IsArgumentList) {
    Fix.front().Text += "torch::Device(";
    Fix.back().Text += ")";
  }
  return {&Made, "each rank needs a GPU of its own; call 'mezzo::device'",
          std::move(Fix)};
}

} // namespace mezzo
