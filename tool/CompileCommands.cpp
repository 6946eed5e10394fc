#include "tool/CompileCommands.h"

#include "clang/Driver/Options.h"
#include "clang/Tooling/JSONCompilationDatabase.h"
#include "llvm/Option/ArgList.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;
using namespace clang::tooling;
namespace driver = clang::driver;

namespace mezzo {
namespace {

using Words = std::vector<std::string>;

/// The path `Relative` to the folder above that of `Program`, if it exists.
std::optional<std::string> besideProgram(StringRef Program,
                                         const Twine &Relative) {
  SmallString<256> Path(
      sys::path::parent_path(sys::path::parent_path(Program)));
  sys::path::append(Path, Relative);
  return sys::fs::exists(Path) ? std::optional(Path.str().str()) : std::nullopt;
}

std::string ownPath() {
  static int Anchor = 0;
  return sys::fs::getMainExecutable("mezzo-tidy", &Anchor);
}

/// Clang's own headers, such as <stddef.h>.
std::string resourceFolder() {
  return besideProgram(ownPath(), "lib/clang/" + Twine(LLVM_VERSION_MAJOR))
      .value_or(MEZZO_CLANG_RESOURCE_DIR);
}

/// conda's compilers search their environment without a flag that says so, and
/// CMake therefore leaves LibTorch's folder out of the command.
void addImplicitPaths(StringRef Compiler, Words &Command) {
  const auto Found = sys::findProgramByName(Compiler);
  if (!Found || !besideProgram(*Found, "conda-meta"))
    return;
  Command[0] = *Found;
  if (const auto Include = besideProgram(*Found, "include"))
    Command.insert(Command.end(), {"-idirafter", *Include});
  const std::string Architecture =
      Triple(sys::getDefaultTargetTriple()).getArchName().str();
  if (const auto Root =
          besideProgram(*Found, Architecture + "-conda-linux-gnu/sysroot"))
    Command.insert(Command.begin() + 1, "--sysroot=" + *Root);
}

/// Drops flags that Clang refuses, and those for modules and precompiled
/// headers, whose files are another compiler's or not built yet.
Words withoutForeignFlags(const Words &Command) {
  SmallVector<const char *> Raw;
  for (const std::string &Word : drop_begin(Command))
    Raw.push_back(Word.c_str());
  unsigned MissingIndex = 0, MissingCount = 0;
  const opt::InputArgList Parsed = driver::getDriverOptTable().ParseArgs(
      Raw, MissingIndex, MissingCount,
      opt::Visibility(driver::options::ClangOption));

  Words Kept{Command.front()};
  for (auto Next = Parsed.begin(); Next != Parsed.end(); ++Next) {
    const opt::Option &Flag = (*Next)->getOption();
    const StringRef Spelled = Raw[(*Next)->getIndex()];
    const StringRef Value =
        (*Next)->getNumValues() > 0 ? (*Next)->getValue() : "";
    if (Flag.matches(driver::options::OPT_Xclang) && Value == "-include-pch" &&
        std::next(Next) != Parsed.end()) {
      ++Next;
    } else if (Flag.matches(driver::options::OPT_include)) {
      // Past the driver, which would look for a precompiled form of the file.
      Kept.insert(Kept.end(), {"-Xclang", "-include", "-Xclang", Value.str()});
    } else if (!Flag.matches(driver::options::OPT_UNKNOWN) &&
               !Flag.hasFlag(driver::options::Unsupported) &&
               !Flag.matches(driver::options::OPT_include_pch) &&
               !Flag.matches(driver::options::OPT__DASH_DASH) &&
               !Spelled.starts_with("-fmodule") && !Spelled.starts_with("@")) {
      opt::ArgStringList Rendered;
      (*Next)->render(Parsed, Rendered);
      append_range(Kept, Rendered);
    } else if (Flag.matches(driver::options::OPT__DASH_DASH)) {
      append_range(Kept, (*Next)->getValues());
    }
  }
  return Kept;
}

class AdjustedDatabase : public CompilationDatabase {
public:
  AdjustedDatabase(std::unique_ptr<CompilationDatabase> Original,
                   const CommandLine &Given)
      : Original(std::move(Original)), Before(Given.ExtraArgsBefore),
        After(Given.Options.ExtraArgs.value_or(Words())) {
    append_range(Before, Given.Options.ExtraArgsBefore.value_or(Words()));
    // Warnings are the compiler's business, and GCC allows this narrowing.
    After.insert(After.end(), {"-w", "-Wno-c++11-narrowing",
                               "-resource-dir=" + resourceFolder()});
    // A converted file must parse before its project links the runtime.
    if (besideProgram(ownPath(), "include/mezzo/mezzo.h"))
      After.insert(After.end(),
                   {"-idirafter", *besideProgram(ownPath(), "include")});
    append_range(After, Given.ExtraArgs);
  }

  std::vector<CompileCommand>
  getCompileCommands(StringRef File) const override {
    std::vector<CompileCommand> Commands = Original->getCompileCommands(File);
    for (CompileCommand &Each : Commands) {
      Words &Command = Each.CommandLine;
      // Flags after `--` name no compiler, so the one on the path is meant.
      if (sys::path::filename(Command.front()) == "clang-tool")
        Command.front() = "c++";
      Command = withoutForeignFlags(Command);
      addImplicitPaths(Command.front(), Command);
      Command.insert(Command.begin() + 1, Before.begin(), Before.end());
      append_range(Command, After);
    }
    return Commands;
  }

  Words getAllFiles() const override { return Original->getAllFiles(); }

private:
  std::unique_ptr<CompilationDatabase> Original;
  Words Before, After;
};

} // namespace

Expected<std::unique_ptr<CompilationDatabase>>
loadCompileCommands(CommandLine &Given) {
  std::unique_ptr<CompilationDatabase> Database = std::move(Given.FixedCommand);
  if (Database)
    return std::make_unique<AdjustedDatabase>(std::move(Database), Given);

  SmallString<256> Start(Given.BuildPath.empty() ? Given.Sources.front()
                                                 : Given.BuildPath);
  if (sys::fs::real_path(Start.str().str(), Start))
    return createStringError("the build folder '" + Given.BuildPath +
                             "' does not exist");
  for (StringRef Folder = Start; !Folder.empty();
       Folder = sys::path::parent_path(Folder)) {
    const std::string Path = (Folder + "/compile_commands.json").str();
    if (!sys::fs::exists(Path))
      continue;
    std::string Problem;
    Database = JSONCompilationDatabase::loadFromFile(
        Path, Problem, JSONCommandLineSyntax::AutoDetect);
    if (!Database)
      return createStringError(Twine("cannot read ") + Path + ": " + Problem);
    return std::make_unique<AdjustedDatabase>(
        inferMissingCompileCommands(
            expandResponseFiles(std::move(Database), vfs::getRealFileSystem())),
        Given);
  }
  return createStringError(
      "found no compile_commands.json in or above " + Start +
      "\nConfigure with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON and pass -p with "
      "the "
      "build folder, or give the compiler's flags after '--'.");
}

} // namespace mezzo
