#include "tool/integration/CopiedProject.h"

#include "rewrites/program/Paths.h"
#include "tool/driver/Planning.h"
#include "tool/driver/RealPaths.h"
#include "tool/driver/Subprocess.h"
#include "tool/output/FileWriter.h"
#include "tool/output/Reporter.h"
#include "tool/output/Summary.h"
#include "llvm/ADT/ScopeExit.h"

using namespace llvm;
using clang::tooling::CompileCommand;

namespace mezzo {
namespace {

/// Has the project's own compiler read the source, and say what it finds.
bool ownCompilerRejects(const CompileCommand &Command) {
  const std::string Before = realPathOf(".");
  const auto Restore =
      make_scope_exit([&] { std::ignore = sys::fs::set_current_path(Before); });
  if (sys::fs::set_current_path(Command.Directory))
    return false;
  return expectedToOptional(runCommand(checkingSyntaxOnly(Command.CommandLine)))
             .value_or(0) != 0;
}

Error explainBrokenSource(const Project &Sources,
                          const CompileCommands &Commands, StringRef Source) {
  if (any_of(Commands.asWritten(Source), ownCompilerRejects))
    return createStringError(displayPath(Source) + " does not compile");
  TidyDiagnostics Errors = Sources.diagnostics();
  sortDiagnostics(Errors);
  printDiagnostics(Errors, Sources.optionsOf(Source));
  return createStringError(
      "Clang, with which mezzo reads sources, rejects " + displayPath(Source) +
      ". Mend the errors above; ExtraArgs in .clang-tidy gives it more flags");
}

/// A build has no use for the warnings that the copies have mended.
Error reportWhatRemains(Planning &Planned, Project &Sources, bool IsQuiet) {
  const Proposal &Proposed = Planned.proposal();
  TidyDiagnostics Remaining;
  for (const Finding &Found : Proposed.Findings)
    if (const auto Reported = Planned.diagnosticOf(Found);
        Reported && Found.Fix.empty() &&
        (Reported->IsWarningAsError || Found.Decided->What == Action::Mismatch))
      Remaining.push_back(*Reported);
  append_range(Remaining, Planned.unmatchedNoLints());
  sortDiagnostics(Remaining);
  if (printDiagnostics(Remaining, Sources.firstOptions()) > 0 ||
      any_of(Remaining, isError))
    return createStringError("there are errors, so nothing was converted");
  if (!IsQuiet)
    printSummary(errs(), Proposed.Planned, Proposed.Findings, Sources.texts(),
                 Delivery::Copied);
  return Error::success();
}

Error writeCopies(ArrayRef<CopiedUnit> Units, StringRef Folder) {
  StringSet<> InUse;
  for (const CopiedUnit &Unit : Units)
    for (const auto &[Path, Text] : Unit.Copies.Texts)
      if (InUse.insert(sys::path::parent_path(Path)).second)
        if (Error Problem = writeIfDifferent(Path, Text))
          return Problem;
  std::error_code Problem;
  for (sys::fs::directory_iterator Next(Folder, Problem), End;
       !Problem && Next != End; Next.increment(Problem))
    if (!InUse.contains(Next->path()))
      std::ignore = sys::fs::remove_directories(Next->path());
  return Error::success();
}

} // namespace

Expected<CopiedProject> convertToCopies(const CommandLine &Given,
                                        const CompileCommands &Commands,
                                        std::set<std::string> Named) {
  const std::string Folder = realPathOf(Given.OutputFolder);
  Project Sources(Given, Commands, std::move(Named), Folder + "/mezzo-parses");
  if (Error Problem = Sources.readNamed())
    return Problem;
  if (const FileFacts *Broken = Sources.firstBrokenSource())
    return explainBrokenSource(Sources, Commands, Broken->MainFile);
  Planning Planned(Sources, Given, PlanScope::NamedSources);
  if (Error Problem = Planned.run(/*TriesEdits=*/true))
    return Problem;
  if (Error Problem = reportWhatRemains(Planned, Sources, Given.Quiet))
    return Problem;

  const EditsByFile Changes = editsByFile(Planned.proposal().Findings);
  const std::string CopiesFolder = Folder + "/mezzo-copies";
  CopiedProject Result;
  append_range(Result.Edited, make_first_range(Changes));
  StringMap<unsigned> CommandsSeen;
  for (const auto [File, Included] :
       zip_equal(Sources.facts(), Sources.inclusions())) {
    const CompileCommand Command =
        Commands.asWritten(File.MainFile)[CommandsSeen[File.MainFile]++];
    Result.Inputs.insert(inRealFolder(Command.Filename, Command.Directory));
    for (const Inclusion &Each : Included)
      Result.Inputs.insert(Each.Location);
    for (const std::string &Path : Commands.configurationFilesOf(File.MainFile))
      Result.Inputs.insert(Path);
    if (!Sources.named().count(File.MainFile))
      continue;
    CopiedUnit &Unit = Result.Units.emplace_back();
    Unit.Command = Command;
    for (const SourceFile &Each : File.Sources) {
      Unit.Files.push_back(Each.Path);
      Unit.Hashes[Each.Path] = Each.Hash;
    }
    // A link may come to point at another file.
    const auto AddLink = [&](const std::string &Link, const std::string &To) {
      if (const auto Known = Unit.Hashes.find(To); Known != Unit.Hashes.end())
        Unit.Hashes[Link] = Known->second;
    };
    AddLink(inRealFolder(Command.Filename, Command.Directory), File.MainFile);
    for (const Inclusion &Each : Included)
      AddLink(Each.Location, Each.Target);
    Unit.Copies = copiesFor(Command, File, Included, Changes, Sources.texts(),
                            CopiesFolder);
  }
  if (Error Problem = writeCopies(Result.Units, CopiesFolder))
    return Problem;
  return Result;
}

} // namespace mezzo
