#include "tool/CompileCommands.h"

#include "tool/CompilerFlags.h"
#include "clang/Tooling/JSONCompilationDatabase.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace llvm;
using namespace clang::tooling;

namespace mezzo {

StringRef reasonToSkip(StringRef Source) {
  if (sys::path::filename(Source).starts_with("cmake_pch"))
    return "which only builds a precompiled header";
  return StringSwitch<StringRef>(sys::path::extension(Source))
      .Cases(".cu", ".cuh", "which is CUDA")
      .Case(".c", "which is C")
      .Cases(".s", ".S", ".asm", "which is assembly")
      .Default("");
}

Expected<std::unique_ptr<CompileCommands>>
CompileCommands::load(const CommandLine &Given, Configuration &Settings) {
  std::unique_ptr<CompileCommands> Loaded(new CompileCommands(Given, Settings));
  if (Given.FixedCommand)
    Loaded->useFixedCommand(*Given.FixedCommand);
  else if (Error Problem = Loaded->findDatabase())
    return Problem;
  Loaded->indexSources();
  return Loaded;
}

void CompileCommands::useFixedCommand(Words Command) {
  dropLaunchers(Command);
  if (!Command.empty() && !Command.front().empty())
    if (const auto Program = sys::findProgramByName(Command.front());
        Program && sys::fs::can_execute(*Program))
      FixedCompiler = *Program;
  Original = std::make_unique<FixedCompilationDatabase>(
      ".", withoutInputFiles(Command));
}

Error CompileCommands::findDatabase() {
  SmallString<256> Start(Given.BuildPath.empty() ? Given.Sources.front()
                                                 : Given.BuildPath);
  if (!sys::fs::exists(Start))
    return createStringError("the build folder '" + Given.BuildPath +
                             "' does not exist");
  std::ignore = sys::fs::make_absolute(Start);
  sys::path::remove_dots(Start, /*remove_dot_dot=*/true);
  for (StringRef Folder = Start; !Folder.empty();
       Folder = sys::path::parent_path(Folder)) {
    const std::string Path = (Folder + "/compile_commands.json").str();
    if (!sys::fs::exists(Path))
      continue;
    std::string Problem;
    auto Database = JSONCompilationDatabase::loadFromFile(
        Path, Problem, JSONCommandLineSyntax::AutoDetect);
    if (!Database)
      return createStringError(Twine("cannot read ") + Path + ": " + Problem);
    Original = inferMissingCompileCommands(
        expandResponseFiles(std::move(Database), vfs::getRealFileSystem()));
    return Error::success();
  }
  return createStringError(
      "found no compile_commands.json in or above " + Start +
      "\nConfigure with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON and pass -p with "
      "the build folder, or give the compiler's flags after '--'.");
}

void CompileCommands::indexSources() {
  const auto Add = [&](StringRef Spelled) {
    SmallString<256> Absolute(Spelled), Real;
    if (!sys::fs::make_absolute(Absolute) &&
        !sys::fs::real_path(Absolute, Real))
      Spellings.try_emplace(Real, Absolute);
  };
  Words InDatabase = Original->getAllFiles();
  sort(InDatabase);
  for_each(InDatabase, Add);
  for (const StringRef Real : Spellings.keys())
    Listed.push_back(Real.str());
  sort(Listed);
  for_each(Given.Sources, Add);
}

std::string CompileCommands::spellingOf(StringRef Source) const {
  const auto Known = Spellings.find(Source);
  return Known == Spellings.end() ? Source.str() : Known->second;
}

Expected<const clang::tidy::ClangTidyOptions &>
CompileCommands::optionsFor(StringRef Source) const {
  return Settings.optionsFor(spellingOf(Source));
}

std::vector<CompileCommand>
CompileCommands::getCompileCommands(StringRef Source) const {
  // A broken configuration is reported if its source has to be parsed.
  clang::tidy::ClangTidyOptions Options;
  if (auto Own = optionsFor(Source))
    Options = *Own;
  else
    consumeError(Own.takeError());
  Words Before = Options.ExtraArgsBefore.value_or(Words());
  append_range(Before, Given.ExtraArgsBefore);

  std::vector<CompileCommand> Commands =
      Original->getCompileCommands(spellingOf(Source));
  for (CompileCommand &Each : Commands) {
    Words &Command = Each.CommandLine;
    // If the words after `--` name no compiler, the one on the path is meant.
    if (Given.FixedCommand)
      Command.front() = FixedCompiler.empty() ? "c++" : FixedCompiler;
    dropLaunchers(Command);
    Command = adaptedToClang(Command, Each.Directory,
                             Options.SystemHeaders.value_or(false));
    Command.insert(Command.begin() + 1, Before.begin(), Before.end());
    append_range(Command, Given.ExtraArgs);
    append_range(Command, Options.ExtraArgs.value_or(Words()));
  }
  return Commands;
}

} // namespace mezzo
