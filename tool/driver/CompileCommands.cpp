#include "tool/driver/CompileCommands.h"

#include "tool/driver/CudaCommands.h"
#include "tool/driver/RealPaths.h"
#include "clang/Tooling/JSONCompilationDatabase.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace llvm;
using namespace clang::tooling;

namespace mezzo {
namespace {

class ListedCommands : public CompilationDatabase {
public:
  explicit ListedCommands(std::vector<CompileCommand> Commands) {
    for (CompileCommand &Each : Commands)
      BySource[realPathOf(Each.Filename, Each.Directory)].push_back(
          std::move(Each));
  }

  std::vector<CompileCommand>
  getCompileCommands(StringRef Source) const override {
    return BySource.lookup(realPathOf(Source));
  }

private:
  StringMap<std::vector<CompileCommand>> BySource;
};

} // namespace

StringRef reasonToSkip(StringRef Source) {
  if (isCMakePrecompiled(Source))
    return "which only builds a precompiled header";
  return StringSwitch<StringRef>(sys::path::extension(Source))
      .Case(".c", "which is C")
      .Cases(".s", ".S", ".asm", "which is assembly")
      .Default("");
}

Expected<std::set<std::string>> sourcesToRead(ArrayRef<std::string> Sources) {
  std::set<std::string> Paths;
  for (const std::string &Source : Sources) {
    SmallString<256> Real;
    if (const std::error_code Problem = sys::fs::real_path(Source, Real))
      return createStringError("cannot read " + Source + ": " +
                               Problem.message());
    if (sys::fs::is_directory(Real))
      return createStringError(Source + " is a folder; name the source files");
    if (const StringRef Reason = reasonToSkip(Real); !Reason.empty())
      errs() << "mezzo-tidy: skipping " << Source << ", " << Reason << "\n";
    else
      Paths.insert(Real.str().str());
  }
  return Paths;
}

bool isCxxSource(StringRef Path) {
  return is_contained<StringRef>(
             {".cpp", ".cc", ".cxx", ".c++", ".C", ".CPP", ".cu"},
             sys::path::extension(Path)) &&
         reasonToSkip(Path).empty();
}

Expected<std::unique_ptr<CompilationDatabase>>
readDatabase(const std::string &Path) {
  std::string Problem;
  auto Database = JSONCompilationDatabase::loadFromFile(
      Path, Problem, JSONCommandLineSyntax::AutoDetect);
  if (!Database)
    return createStringError(Twine("cannot read ") + Path + ": " + Problem);
  return expandResponseFiles(std::move(Database), vfs::getRealFileSystem());
}

std::unique_ptr<CompileCommands>
CompileCommands::from(std::vector<CompileCommand> Commands,
                      const CommandLine &Given, Configuration &Settings) {
  std::unique_ptr<CompileCommands> Made(new CompileCommands(Given, Settings));
  for (const CompileCommand &Each : Commands)
    Made->Spellings.try_emplace(realPathOf(Each.Filename, Each.Directory),
                                Each.Filename);
  Made->Original = std::make_unique<ListedCommands>(std::move(Commands));
  return Made;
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
  if (isNvcc(FixedCompiler)) {
    // Clang would take the values of nvcc's flags for input files.
    Command.erase(Command.begin());
    erase_if(Command, [](StringRef Word) {
      return isCxxSource(Word) && sys::fs::exists(Word);
    });
  } else {
    Command = withoutInputFiles(Command);
  }
  Original = std::make_unique<FixedCompilationDatabase>(".", Command);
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
    auto Database = readDatabase(Path);
    if (!Database)
      return Database.takeError();
    Original = inferMissingCompileCommands(withoutNvcc(std::move(*Database)));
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

/// CMake writes a unity build's sources in the build folder, which may be far
/// from any configuration. Such a one has that of the first file in it.
std::string CompileCommands::configuredAs(StringRef Source) const {
  if (sys::path::filename(sys::path::parent_path(Source)) == "Unity")
    if (const auto Text = MemoryBuffer::getFile(Source))
      if (const StringRef First =
              (*Text)->getBuffer().split("#include \"").second.split('"').first;
          sys::path::is_absolute(First))
        return First.str();
  return spellingOf(Source);
}

Expected<const clang::tidy::ClangTidyOptions &>
CompileCommands::optionsFor(StringRef Source) const {
  return Settings.optionsFor(configuredAs(Source));
}

Words CompileCommands::configurationFilesOf(StringRef Source) const {
  Words Files;
  if (const auto Layers =
          expectedToOptional(Settings.layersFor(configuredAs(Source))))
    for (const Configuration::Layer &Each : *Layers)
      if (sys::fs::exists(Each.Origin))
        Files.push_back(Each.Origin);
  return Files;
}

std::vector<CompileCommand> CompileCommands::asWritten(StringRef Source) const {
  std::vector<CompileCommand> Commands =
      Original->getCompileCommands(spellingOf(Source));
  for (CompileCommand &Each : Commands) {
    // If the words after `--` name no compiler, the one on the path is meant.
    if (Given.FixedCommand)
      Each.CommandLine.front() = FixedCompiler.empty() ? "c++" : FixedCompiler;
    Each = withoutNvcc(std::move(Each));
  }
  return Commands;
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

  std::vector<CompileCommand> Commands = asWritten(Source);
  for (CompileCommand &Each : Commands) {
    Words &Command = Each.CommandLine;
    if (isCuda(Each)) {
      const Words Flags = cudaFlagsFor(Each);
      Command.insert(Command.begin() + 1, Flags.begin(), Flags.end());
    }
    Command = adaptedToClang(Command, Each.Directory,
                             Options.SystemHeaders.value_or(false));
    Command.insert(Command.begin() + 1, Before.begin(), Before.end());
    append_range(Command, Given.ExtraArgs);
    append_range(Command, Options.ExtraArgs.value_or(Words()));
  }
  return Commands;
}

} // namespace mezzo
