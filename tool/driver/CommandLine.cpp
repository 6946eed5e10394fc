#include "tool/driver/CommandLine.h"

#include "tool/driver/Subprocess.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Threading.h"
#define DONT_GET_PLUGIN_LOADER_OPTION
#include "llvm/Support/PluginLoader.h"

using namespace llvm;

namespace mezzo {
namespace {
namespace flag {

cl::OptionCategory Category("mezzo-tidy options");
const cl::cat Ours(Category);

// What to read.
cl::list<std::string> Sources(cl::Positional,
                              cl::desc("<source>... [-- <compiler flags>]"),
                              Ours);
cl::opt<std::string>
    BuildPath("p", cl::value_desc("folder"), Ours,
              cl::desc("The build folder, which has compile_commands.json"));
cl::list<std::string>
    ExtraArgs("extra-arg", cl::value_desc("flag"), Ours,
              cl::desc("A flag to add at the end of each compile command"));
cl::list<std::string> ExtraArgsBefore(
    "extra-arg-before", cl::value_desc("flag"), Ours,
    cl::desc("A flag to add at the start of each compile command"));
cl::opt<unsigned>
    Jobs("j", cl::Prefix, cl::init(1), cl::value_desc("count"), Ours,
         cl::desc("Sources to parse at once (default: 1; 0: one a core)"));
cl::opt<std::string>
    CacheFolder("cache-dir", cl::value_desc("folder"), Ours,
                cl::desc("Where to keep LibTorch's headers compiled (default: "
                         "$MEZZO_CACHE_DIR, or else ~/.cache/mezzo-tidy)"));
cl::opt<unsigned>
    CacheSize("cache-size", cl::init(1024), cl::value_desc("MB"), Ours,
              cl::desc("The most to keep there (default: 1024; 0: no cache)"));

// What to look for.
cl::opt<std::string> CheckGlobs(
    "checks", cl::value_desc("globs"), Ours,
    cl::desc(
        "Checks to turn on, or with '-' off; added to the configuration's"));
cl::opt<std::string>
    Config("config", cl::value_desc("yaml"), Ours,
           cl::desc("A configuration to use in place of .clang-tidy"));
cl::opt<std::string>
    ConfigFile("config-file", cl::value_desc("file"), Ours,
               cl::desc("A file to use in place of .clang-tidy"));
cl::opt<PluginLoader, false, cl::parser<std::string>>
    Load("load", cl::value_desc("plugin"), Ours,
         cl::desc("A clang-tidy plugin, whose enabled checks run too"));
cl::opt<bool> AllowNoChecks("allow-no-checks", Ours,
                            cl::desc("Exit with 0 if no check is enabled"));
cl::opt<std::string> HeaderFilter(
    "header-filter", cl::value_desc("regex"), Ours,
    cl::desc("The headers that may change (default: all of the project's)"));
cl::opt<std::string>
    ExcludeHeaderFilter("exclude-header-filter", cl::value_desc("regex"), Ours,
                        cl::desc("The headers that may not change"));
cl::opt<bool> SystemHeaders(
    "system-headers", Ours,
    cl::desc("Count the headers in -isystem folders as the project's"));
cl::opt<std::string> LineFilter(
    "line-filter", cl::value_desc("json"), Ours,
    cl::desc(
        R"(The lines that may change: [{"name":"a.cpp","lines":[[1,9]]}])"));
cl::opt<std::string>
    WarningsAsErrors("warnings-as-errors", cl::value_desc("globs"), Ours,
                     cl::desc("Checks whose findings make the exit code 1"));

// What to do about it.
cl::opt<bool> Fix("fix", Ours,
                  cl::desc("Rewrite the files: all of them, or none"));
cl::opt<bool> FixErrors(
    "fix-errors", Ours,
    cl::desc(
        "As --fix, despite compile errors, and with the compiler's fixes"));
cl::opt<bool>
    FixNotes("fix-notes", Ours,
             cl::desc("As --fix, and with a fix that only one note offers"));
cl::opt<bool>
    Diff("diff", Ours,
         cl::desc("Print the conversion as a patch, and write nothing"));
cl::opt<std::string> ExportFixes(
    "export-fixes", cl::value_desc("file"), Ours,
    cl::desc("Write YAML for clang-apply-replacements ('-': to stdout)"));
cl::opt<std::string> OutputFolder(
    "output-dir", cl::value_desc("folder"), Ours,
    cl::desc("Write converted copies there, and leave the sources alone"));
cl::opt<bool> ExitCode("exit-code", Ours,
                       cl::desc("Exit with 1 if there is anything to change"));
cl::opt<std::string> FormatStyle(
    "format-style", cl::value_desc("style"), Ours,
    cl::desc("Format around fixes: none (default), file, a name or {options}"));
cl::opt<bool> UseColor("use-color", Ours,
                       cl::desc("Colour diagnostics (default: on a terminal)"));
cl::opt<bool> Quiet("quiet", Ours,
                    cl::desc("Print no progress and no summary"));

// Questions.
cl::opt<bool> ListChecks("list-checks", Ours,
                         cl::desc("List the enabled checks"));
cl::opt<bool> DumpConfig("dump-config", Ours,
                         cl::desc("Print the first source's configuration"));
cl::opt<bool>
    VerifyConfig("verify-config", Ours,
                 cl::desc("Look for unknown checks and options in it"));
cl::opt<bool> DumpFacts(
    "dump-facts", Ours,
    cl::desc(
        "Print what the matchers found in each source, as YAML, and stop"));

template <class T> std::optional<T> ifGiven(const cl::opt<T> &Flag) {
  return Flag.getNumOccurrences() > 0 ? std::optional<T>(Flag.getValue())
                                      : std::nullopt;
}

Task task() {
  if (ListChecks)
    return Task::ListChecks;
  if (DumpConfig)
    return Task::DumpConfig;
  if (VerifyConfig)
    return Task::VerifyConfig;
  return DumpFacts ? Task::DumpFacts : Task::Convert;
}

CacheSettings cacheSettings() {
  SmallString<256> Folder(
      ifGiven(CacheFolder)
          .value_or(sys::Process::GetEnv("MEZZO_CACHE_DIR").value_or("")));
  if (Folder.empty()) {
    if (!sys::path::cache_directory(Folder))
      return {};
    sys::path::append(Folder, "mezzo-tidy");
  }
  return {Folder.str().str(), uint64_t{CacheSize} << 20};
}

void copyTo(CommandLine &Parsed) {
  Parsed.Asked = task();
  Parsed.Sources = Sources;
  Parsed.BuildPath = BuildPath;
  Parsed.ExtraArgs = ExtraArgs;
  Parsed.ExtraArgsBefore = ExtraArgsBefore;
  Parsed.Config = ifGiven(Config);
  Parsed.ConfigFile = ifGiven(ConfigFile);
  Parsed.Overrides.Checks = ifGiven(CheckGlobs);
  Parsed.Overrides.WarningsAsErrors = ifGiven(WarningsAsErrors);
  Parsed.Overrides.HeaderFilterRegex = ifGiven(HeaderFilter);
  Parsed.Overrides.ExcludeHeaderFilterRegex = ifGiven(ExcludeHeaderFilter);
  Parsed.Overrides.SystemHeaders = ifGiven(SystemHeaders);
  Parsed.Overrides.FormatStyle = ifGiven(FormatStyle);
  Parsed.Overrides.UseColor = ifGiven(UseColor);
  Parsed.AllowNoChecks = AllowNoChecks;
  Parsed.Fix = Fix || FixErrors || FixNotes;
  Parsed.FixErrors = FixErrors;
  Parsed.FixNotes = FixNotes;
  Parsed.Diff = Diff;
  Parsed.ExportPath = ExportFixes;
  Parsed.OutputFolder = OutputFolder;
  Parsed.IsForBuild = !Parsed.OutputFolder.empty();
  Parsed.FailsOnChanges = ExitCode;
  Parsed.Jobs = hardware_concurrency(Jobs).compute_thread_count();
  Parsed.Cache = cacheSettings();
  Parsed.Quiet = Quiet;
}

} // namespace flag

constexpr const char *Overview =
    R"(Converts a LibTorch training program to mixed precision.

  mezzo-tidy -p build train.cpp          show what would change, and why
  mezzo-tidy -p build --diff train.cpp   the same, as a patch
  mezzo-tidy -p build --fix train.cpp    make the changes

Name every source of the program, then link it with mezzo::runtime. With no
compile_commands.json, give the compiler's flags after '--'.

To leave the sources as they are, and convert them in each build, call
mezzo_enable(train) in CMake, or use --output-dir in a Makefile.

The exit code is 0 even if some code stays in fp32. It is 1 for an error, which
leaves every file as it was, and where --exit-code or --warnings-as-errors says.
)";

Error checkCombination(const CommandLine &Parsed) {
  if (Parsed.Fix && Parsed.Diff)
    return createStringError(
        "--fix writes and --diff does not; give one of them");
  if (!Parsed.OutputFolder.empty() &&
      (Parsed.Fix || Parsed.Diff || !Parsed.ExportPath.empty() ||
       Parsed.FailsOnChanges || Parsed.Asked == Task::DumpFacts))
    return createStringError("--output-dir goes with none of --fix, --diff, "
                             "--export-fixes, --exit-code and --dump-facts");
  if (flag::OutputFolder.getNumOccurrences() > 0 && Parsed.OutputFolder.empty())
    return createStringError("--output-dir needs the name of a folder");
  if (Parsed.Config && Parsed.ConfigFile)
    return createStringError("--config and --config-file each replace "
                             ".clang-tidy; give one of them");
  if (Parsed.Sources.empty() &&
      (Parsed.Asked == Task::Convert || Parsed.Asked == Task::DumpFacts))
    return createStringError(
        "no sources given; try: mezzo-tidy -p build train.cpp");
  return Error::success();
}

} // namespace

Expected<CommandLine> parseCommandLine(const Words &Arguments) {
  // An argument file may hold the `--`.
  Expected<Words> Expanded = withResponseFiles(Arguments);
  if (!Expanded)
    return Expanded.takeError();
  SmallVector<const char *> Raw{"mezzo-tidy"};
  for (const std::string &Word : *Expanded)
    Raw.push_back(Word.c_str());
  CommandLine Parsed;
  auto *Dashes = find(Raw, StringRef("--"));
  if (Dashes != Raw.end())
    Parsed.FixedCommand.emplace(Dashes + 1, Raw.end());

  cl::HideUnrelatedOptions(flag::Category);
  cl::SetVersionPrinter([](raw_ostream &Out) {
    Out << "mezzo-tidy " MEZZO_VERSION " (LLVM " LLVM_VERSION_STRING ")\n";
  });
  cl::ParseCommandLineOptions(static_cast<int>(Dashes - Raw.begin()),
                              Raw.data(), Overview);
  flag::copyTo(Parsed);
  if (clang::tidy::parseLineFilter(flag::LineFilter, Parsed.Global))
    return createStringError(
        R"(--line-filter must look like [{"name":"a.cpp","lines":[[1,9]]}])");
  if (Error Problem = checkCombination(Parsed))
    return Problem;
  return Parsed;
}

} // namespace mezzo
