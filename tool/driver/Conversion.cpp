#include "tool/driver/Conversion.h"

#include "matchers/facts/FactsYaml.h"
#include "rewrites/program/Paths.h"
#include "tool/driver/Planning.h"
#include "tool/output/FileWriter.h"
#include "tool/output/Fixes.h"
#include "tool/output/Reporter.h"
#include "tool/output/Summary.h"
#include "tool/output/UnifiedDiff.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;
using namespace clang::tidy;

namespace mezzo {
namespace {

PlanScope scopeOf(const CommandLine &Given, const CompileCommands &Commands) {
  if (Commands.isOneStepOfABuild())
    return PlanScope::OneUnit;
  // run-clang-tidy names one source at a time, and applies what was exported.
  return Given.Fix || Given.Diff ? PlanScope::NamedSources
                                 : PlanScope::WholePrograms;
}

Error leavingAllFiles(Error Problem) {
  if (!Problem)
    return Error::success();
  return createStringError(toString(std::move(Problem)) +
                           "; no file was changed");
}

class Conversion {
public:
  Conversion(const CommandLine &Given, const CompileCommands &Commands,
             std::set<std::string> Named)
      : Given(Given), Extent(scopeOf(Given, Commands)),
        Sources(Given, Commands, std::move(Named)),
        Planned(Sources, Given, Extent), Proposed(Planned.proposal()) {}

  Expected<int> run() {
    if (Error Problem = Sources.readNamed())
      return Problem;
    Others = Sources.diagnostics();
    if (const FileFacts *Broken = Sources.firstBrokenSource();
        Broken && !Given.FixErrors)
      return refuse(displayPath(Broken->MainFile) + " does not compile");
    if (Given.Asked == Task::DumpFacts) {
      for (const FileFacts &File : Sources.facts())
        outs() << toYaml(File);
      return 0;
    }

    if (Error Problem = Planned.run(/*TriesEdits=*/Given.Fix || Given.Diff ||
                                    !Given.ExportPath.empty()))
      return Problem;
    describeFindings();
    if (any_of(Others, isError) && !Given.FixErrors)
      return refuse("there are errors");
    if (Error Problem = gatherChanges())
      return Problem;

    unsigned Promoted = 0;
    if (Given.Diff)
      printPatch();
    else
      Promoted = printDiagnostics(withOthers(Shown), Sources.firstOptions());
    if (Error Problem = deliver())
      return Problem;
    if (!Given.Quiet)
      summarize(Promoted);
    return Promoted > 0 || (Given.FailsOnChanges && !Changes.empty()) ? 1 : 0;
  }

private:
  TidyDiagnostics withOthers(TidyDiagnostics Diagnostics) const {
    append_range(Diagnostics, Others);
    sortDiagnostics(Diagnostics);
    return Diagnostics;
  }

  /// Reports the errors, and exports them with no fix.
  Error refuse(const Twine &Cause) {
    printDiagnostics(withOthers({}), Sources.firstOptions());
    return joinErrors(createStringError(Cause + ", so no file was changed"),
                      exportFixes(withOthers({})));
  }

  void describeFindings() {
    StringSet<> InNamedSources;
    for (const FileFacts &File : Sources.facts())
      if (Sources.named().count(File.MainFile))
        for (const SourceFile &Source : File.Sources)
          InNamedSources.insert(Source.Path);

    for (const Finding &Found : Proposed.Findings) {
      const Decision &Made = *Found.Decided;
      const std::optional<ClangTidyError> Reported =
          Planned.diagnosticOf(Found);
      if (!Reported) {
        ++Suppressed;
        continue;
      }
      Exported.push_back(*Reported);
      // Each other source's own run shows the rest.
      if (Extent != PlanScope::WholePrograms ||
          Made.What == Action::ProgramStaysFp32 ||
          InNamedSources.contains(Made.Subject->Where.File))
        Shown.push_back(Exported.back());
    }
    append_range(Others, Planned.unmatchedNoLints());
  }

  Error gatherChanges() {
    Changes = editsByFile(Proposed.Findings);
    sortDiagnostics(Others);
    Fixed = addOtherFixes(Changes, Others, Given.FixNotes, Sources.texts()) +
            count_if(Proposed.Findings,
                     [](const Finding &Found) { return !Found.Fix.empty(); });
    // What is exported, clang-apply-replacements formats.
    if (!Given.Fix && !Given.Diff)
      return Error::success();
    StringMap<StringRef> FormatStyles;
    for (const FileFacts &File : Sources.facts())
      for (const SourceFile &Source : File.Sources)
        FormatStyles.try_emplace(Source.Path,
                                 *Sources.optionsOf(File.MainFile).FormatStyle);
    for (auto &[Path, Sorted] : Changes)
      if (const auto Known = FormatStyles.find(Path);
          Known != FormatStyles.end())
        if (Error Problem =
                withFormatting(Sorted, Path, Sources.texts().textOf(Path),
                               Known->second)
                    .moveInto(Sorted))
          return leavingAllFiles(std::move(Problem));
    return Error::success();
  }

  void printPatch() {
    for (const auto &[Path, Sorted] : Changes)
      outs() << unifiedDiff(displayPath(Path), Sources.texts().textOf(Path),
                            Sorted);
    outs().flush();
  }

  /// Writes or exports the fixes. Both are first checked to compile, since no
  /// later tool does that.
  Error deliver() {
    if (const std::error_code Problem = outs().error()) {
      outs().clear_error();
      return leavingAllFiles(createStringError(
          "cannot write to standard output: " + Problem.message()));
    }
    if (!Given.Fix && Given.ExportPath.empty())
      return Error::success();
    std::vector<FileChange> Files;
    for (const auto &[Path, Sorted] : Changes) {
      const StringRef Before = Sources.texts().textOf(Path);
      Files.push_back({Path, Before.str(), applyEdits(Before, Sorted)});
    }
    Contents Converted;
    for (const FileChange &File : Files)
      Converted[File.Path] = File.After;
    if (Error Problem = Sources.checkCompilesWith(Converted))
      return Problem;

    Error Problem = checkWritable(Files);
    if (!Problem)
      Problem = exportFixes(withOthers(Exported));
    if (!Problem && Given.Fix)
      Problem = writeAll(Files);
    return leavingAllFiles(std::move(Problem));
  }

  Error exportFixes(TidyDiagnostics Diagnostics) {
    if (Given.ExportPath.empty() || Diagnostics.empty())
      return Error::success();
    return writeWhole(Given.ExportPath,
                      exportDiagnostics(std::move(Diagnostics), Changes,
                                        Sources.texts(),
                                        *Sources.named().begin()));
  }

  void summarize(unsigned Promoted) {
    const auto Warnings = [](unsigned Count) {
      return std::to_string(Count) + (Count == 1 ? " warning" : " warnings");
    };
    if (Suppressed > 0)
      errs() << "Suppressed " << Warnings(Suppressed) << ".\n";
    if (Promoted > 0)
      errs() << Warnings(Promoted) << " treated as "
             << (Promoted == 1 ? "error" : "errors") << "\n";
    if (Given.Fix && Fixed > 0)
      errs() << "mezzo-tidy applied " << Fixed << " suggested "
             << (Fixed == 1 ? "fix" : "fixes") << ".\n";
    printSummary(errs(), Proposed.Planned, Proposed.Findings, Sources.texts(),
                 Given.Fix ? Delivery::Written : Delivery::Proposed);
    if (const auto &Unnamed = Proposed.Planned.Unnamed; !Unnamed.empty())
      errs() << "mezzo-tidy: for --fix, also name "
             << join(to_vector(map_range(Unnamed, displayPath)), " ") << "\n";
    for (const FileFacts &File : Sources.facts())
      if (!File.Compiles && Sources.named().count(File.MainFile) &&
          !Sources.unreadable().count(File.MainFile))
        errs() << "mezzo-tidy: " << displayPath(File.MainFile)
               << " did not compile, so it was not converted; run again once "
                  "it does\n";
  }

  const CommandLine &Given;
  const PlanScope Extent;
  Project Sources;
  Planning Planned;
  const Proposal &Proposed;

  /// mezzo's findings, and those of them that this run prints.
  TidyDiagnostics Exported, Shown;
  /// From the compiler, plugins and unmatched NOLINTs.
  TidyDiagnostics Others;
  EditsByFile Changes;
  unsigned Suppressed = 0, Fixed = 0;
};

} // namespace

Expected<int> runConversion(const CommandLine &Given, Configuration &Settings) {
  auto Named = sourcesToRead(Given.Sources);
  if (!Named)
    return Named.takeError();
  if (Named->empty())
    return 0;
  auto Commands = CompileCommands::load(Given, Settings);
  if (!Commands)
    return Commands.takeError();
  return Conversion(Given, **Commands, std::move(*Named)).run();
}

} // namespace mezzo
