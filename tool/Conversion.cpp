#include "tool/Conversion.h"

#include "matchers/FactsYaml.h"
#include "rewrites/Paths.h"
#include "tool/CompileCommands.h"
#include "tool/FileWriter.h"
#include "tool/OtherSources.h"
#include "tool/Parsing.h"
#include "tool/Reporter.h"
#include "tool/Summary.h"
#include "tool/UnifiedDiff.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;
using clang::tooling::CompilationDatabase;

namespace mezzo {
namespace {

Expected<std::set<std::string>> realPathsOf(ArrayRef<std::string> Sources) {
  std::set<std::string> Paths;
  for (const std::string &Source : Sources) {
    SmallString<256> Real;
    if (const std::error_code Problem = sys::fs::real_path(Source, Real))
      return createStringError("cannot read " + Source + ": " +
                               Problem.message());
    if (sys::fs::is_directory(Real))
      return createStringError(Source + " is a folder; name the source files");
    if (sys::path::extension(Real) == ".cu")
      errs() << "mezzo-tidy: skipping " << Source << ", which is CUDA\n";
    else
      Paths.insert(Real.str().str());
  }
  return Paths;
}

class Conversion {
public:
  Conversion(const CommandLine &Given, const CompilationDatabase &Commands,
             Reporter &Output, Checks &Enabled, std::set<std::string> Sources)
      : Given(Given), Commands(Commands), Output(Output), Enabled(Enabled),
        Parser(Commands, Output.context()),
        Request{std::move(Sources), {Enabled.topics()}, {}} {}

  Expected<int> run() {
    if (Error Problem = readRequestedSources())
      return Problem;
    if (Given.DumpFacts) {
      for (const FileFacts &File : Facts)
        outs() << toYaml(File);
      return 0;
    }
    readOtherSources();
    if (Error Problem = checkSourcesAreUnchanged())
      return Problem;
    planAroundSuppressions();

    const std::map<std::string, Edits> Changes = editsByFile(Findings);
    bool HasErrors = false;
    if (Given.Diff) {
      for (const auto &[Path, Sorted] : Changes)
        outs() << unifiedDiff(displayPath(Path), Output.texts().textOf(Path),
                              Sorted);
      outs().flush();
    } else {
      for (const Finding *Found : Shown)
        Output.report(*Found, Enabled.checkFor(*Found->Source));
      HasErrors = Output.print();
    }
    if (Given.Fix)
      if (Error Problem = write(Changes))
        return Problem;
    if (!Given.Quiet)
      printSummary(errs(), Planned, Findings, Output.texts(), Given.Fix);
    return HasErrors ? 1 : 0;
  }

private:
  void read(const std::set<std::string> &Sources, StringRef Why = "") {
    for (const auto &[Index, Source] : enumerate(Sources)) {
      if (!Given.Quiet && (Sources.size() > 1 || !Facts.empty()))
        errs() << "[" << Index + 1 << "/" << Sources.size() << "] Reading "
               << displayPath(Source) << Why << "\n";
      append_range(Facts,
                   Parser.collectFacts(Source, Enabled, Output.consumer()));
    }
  }

  Error readRequestedSources() {
    read(Request.Sources);
    Output.print();
    for (const FileFacts &File : Facts)
      if (!File.Compiles)
        return createStringError(displayPath(File.MainFile) +
                                 " does not compile, so no file was changed");
    return Error::success();
  }

  void readOtherSources() {
    if (makePlan(Facts, Request).Needs == OtherFiles::None)
      return;
    OtherSources Others(Commands, Request.Sources);
    for (auto Related = Others.takeRelatedTo(Facts); !Related.empty();
         Related = Others.takeRelatedTo(Facts))
      read(Related, ", which shares a header");
    if (makePlan(Facts, Request).Needs == OtherFiles::All)
      read(Others.takeAll(), ", in case it is part of the program");
    Output.discard();
    for (const FileFacts &File : Facts)
      if (!File.Compiles)
        errs() << "mezzo-tidy: " << displayPath(File.MainFile)
               << " does not compile, so the headers that it includes stay as "
                  "they are\n";
  }

  /// Facts are offsets, so they are void if a file was edited meanwhile.
  Error checkSourcesAreUnchanged() {
    for (const FileFacts &File : Facts)
      for (const SourceFile &Source : File.Sources)
        if (Output.texts().fileAt(Source.Path).isInvalid() ||
            xxh3_64bits(Output.texts().textOf(Source.Path)) != Source.Hash)
          return createStringError(displayPath(Source.Path) +
                                   " changed while mezzo-tidy was running, so "
                                   "no file was changed");
    return Error::success();
  }

  /// clang-tidy drops silenced diagnostics one by one, which could leave half a
  /// conversion. So a silenced edit becomes a veto, and the plan is made again.
  void planAroundSuppressions() {
    for (size_t Known = -1; Known != Request.Vetoed.size();) {
      Known = Request.Vetoed.size();
      Planned = makePlan(Facts, Request);
      Findings = Enabled.describe(Planned, Output.texts());
      Shown.clear();
      for (const Finding &Found : Findings) {
        const Decision &Made = *Found.Source;
        const Span &Where = Made.Subject->Where;
        if (Output.isShown(Found, Enabled.checkFor(Made),
                           Request.Sources.count(Where.File)))
          Shown.push_back(&Found);
        else if (edits(Made.What))
          Request.Vetoed.try_emplace({Made.About, Where},
                                     "NOLINT or the header filter excludes it");
      }
    }
  }

  Error write(const std::map<std::string, Edits> &Changes) {
    std::map<std::string, std::string> Converted;
    std::vector<FileChange> Files;
    for (const auto &[Path, Sorted] : Changes) {
      const StringRef Before = Output.texts().textOf(Path);
      Converted[Path] = applyEdits(Before, Sorted);
      Files.push_back({Path, Before.str(), Converted[Path]});
    }
    if (Error Problem = checkResultCompiles(Converted))
      return Problem;
    if (Error Problem = writeAll(Files))
      return createStringError(toString(std::move(Problem)) +
                               "; no file was changed");
    return Error::success();
  }

  Error
  checkResultCompiles(const std::map<std::string, std::string> &Converted) {
    std::set<std::string> Affected;
    for (const FileFacts &File : Facts)
      for (const SourceFile &Source : File.Sources)
        if (Converted.count(Source.Path))
          Affected.insert(File.MainFile);
    for (const std::string &Source : Affected)
      if (const std::string Errors = Parser.errorsWith(Source, Converted);
          !Errors.empty())
        return createStringError(
            displayPath(Source) +
            " would not compile once converted, so no file "
            "was changed. --diff shows the edits.\n" +
            StringRef(Errors).rtrim());
    return Error::success();
  }

  const CommandLine &Given;
  const CompilationDatabase &Commands;
  Reporter &Output;
  Checks &Enabled;
  SourceParser Parser;
  PlanRequest Request;

  // Each of these points into the one before.
  std::vector<FileFacts> Facts;
  Plan Planned;
  std::vector<Finding> Findings;
  std::vector<const Finding *> Shown;
};

} // namespace

Expected<int> runConversion(CommandLine Given) {
  Reporter Output(Given.Options);
  Checks Enabled(Output.context());
  if (Enabled.enabled().empty())
    return createStringError(
        "no checks are enabled; mezzo's are named 'mezzo-*'");
  if (Given.ListChecks) {
    outs() << "Enabled checks:\n";
    for (const auto &Check : Enabled.enabled())
      outs() << "    " << Check->name() << "\n";
    return 0;
  }

  auto Sources = realPathsOf(Given.Sources);
  if (!Sources)
    return Sources.takeError();
  auto Commands = loadCompileCommands(Given);
  if (!Commands)
    return Commands.takeError();
  return Conversion(Given, **Commands, Output, Enabled, std::move(*Sources))
      .run();
}

} // namespace mezzo
