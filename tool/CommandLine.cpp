#include "tool/CommandLine.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Regex.h"

using namespace llvm;
using namespace clang::tidy;

namespace mezzo {
namespace {

cl::OptionCategory Category("mezzo-tidy options");
const cl::cat Ours(Category);

cl::list<std::string> Sources(cl::Positional,
                              cl::desc("<source>... [-- <compiler flags>]"),
                              Ours);
cl::opt<std::string>
    BuildPath("p", cl::value_desc("folder"), Ours,
              cl::desc("The build folder, which has compile_commands.json"));
cl::opt<bool> Fix("fix", Ours,
                  cl::desc("Rewrite the files: all of them, or none"));
cl::opt<bool>
    Diff("diff", Ours,
         cl::desc("Print the conversion as a patch, and write nothing"));
cl::opt<std::string> CheckGlobs(
    "checks", cl::value_desc("globs"), Ours,
    cl::desc(
        "Checks to turn on, or with '-' off; added to the configuration's"));
cl::opt<bool> ListChecks("list-checks", Ours,
                         cl::desc("List the enabled checks"));
cl::opt<std::string>
    Config("config", cl::value_desc("yaml"), Ours,
           cl::desc("A configuration to use in place of .clang-tidy"));
cl::opt<std::string> HeaderFilter(
    "header-filter", cl::value_desc("regex"), Ours,
    cl::desc("The headers that may change (default: all of the project's)"));
cl::opt<std::string>
    WarningsAsErrors("warnings-as-errors", cl::value_desc("globs"), Ours,
                     cl::desc("Checks whose findings make the exit code 1"));
cl::list<std::string>
    ExtraArgs("extra-arg", cl::value_desc("flag"), Ours,
              cl::desc("A flag to add at the end of each compile command"));
cl::list<std::string> ExtraArgsBefore(
    "extra-arg-before", cl::value_desc("flag"), Ours,
    cl::desc("A flag to add at the start of each compile command"));
cl::opt<bool> UseColor("use-color", Ours,
                       cl::desc("Colour diagnostics (default: on a terminal)"));
cl::opt<bool> Quiet("quiet", Ours,
                    cl::desc("Print no progress and no summary"));
cl::opt<bool> DumpFacts(
    "dump-facts", Ours,
    cl::desc(
        "Print what the matchers found in each source, as YAML, and stop"));

constexpr const char *Overview =
    R"(Converts a LibTorch training program to mixed precision.

  mezzo-tidy -p build train.cpp          show what would change, and why
  mezzo-tidy -p build --diff train.cpp   the same, as a patch
  mezzo-tidy -p build --fix train.cpp    make the changes

Name every source of the program, then link it with mezzo::runtime.
)";

Expected<ClangTidyOptions> loadOptions(StringRef FirstSource) {
  ClangTidyOptions Defaults = ClangTidyOptions::getDefaults();
  Defaults.HeaderFilterRegex = ".*";
  ClangTidyOptions Options =
      FileOptionsProvider({}, Defaults, {}).getOptions(FirstSource);
  if (!Config.empty()) {
    const auto Parsed = parseConfiguration(MemoryBufferRef(Config, "--config"));
    if (!Parsed)
      return createStringError("--config is not a valid configuration");
    Options = (Parsed->InheritParentConfig.value_or(false) ? Options : Defaults)
                  .merge(*Parsed, /*Order=*/0);
  }
  // A project's settings for other checks say nothing about converting it.
  if (!StringRef(Options.Checks.value_or("")).contains("mezzo")) {
    Options.Checks = "mezzo-*";
    if (Config.empty()) {
      Options.HeaderFilterRegex = Defaults.HeaderFilterRegex;
      Options.WarningsAsErrors = Defaults.WarningsAsErrors;
    }
  } else {
    Options.Checks = "mezzo-*," + *Options.Checks;
  }

  ClangTidyOptions Flags;
  if (!CheckGlobs.empty())
    Flags.Checks = CheckGlobs;
  if (!WarningsAsErrors.empty())
    Flags.WarningsAsErrors = WarningsAsErrors;
  if (HeaderFilter.getNumOccurrences() > 0)
    Flags.HeaderFilterRegex = HeaderFilter;
  if (UseColor.getNumOccurrences() > 0)
    Flags.UseColor = UseColor;
  Options.mergeWith(Flags, /*Order=*/0);
  if (std::string Problem; !Options.HeaderFilterRegex->empty() &&
                           !Regex(*Options.HeaderFilterRegex).isValid(Problem))
    return createStringError("the header filter '" +
                             *Options.HeaderFilterRegex +
                             "' is not a regular expression: " + Problem);
  return Options;
}

} // namespace

Expected<CommandLine> parseCommandLine(int Count, const char **Arguments) {
  CommandLine Parsed;
  std::string Problem;
  Parsed.FixedCommand =
      clang::tooling::FixedCompilationDatabase::loadFromCommandLine(
          Count, Arguments, Problem);
  if (!Problem.empty())
    return createStringError(Problem);
  cl::HideUnrelatedOptions(Category);
  cl::SetVersionPrinter([](raw_ostream &Out) {
    Out << "mezzo-tidy " MEZZO_VERSION " (LLVM " LLVM_VERSION_STRING ")\n";
  });
  cl::ParseCommandLineOptions(Count, Arguments, Overview);

  if (Fix && Diff)
    return createStringError(
        "--fix writes and --diff does not; give one of them");
  if (Sources.empty() && !ListChecks)
    return createStringError(
        "no sources given; try: mezzo-tidy -p build train.cpp");
  Expected<ClangTidyOptions> Options =
      loadOptions(Sources.empty() ? "source.cpp" : Sources.front());
  if (!Options)
    return Options.takeError();

  Parsed.Options = std::move(*Options);
  Parsed.Sources = Sources;
  Parsed.BuildPath = BuildPath;
  Parsed.ExtraArgs = ExtraArgs;
  Parsed.ExtraArgsBefore = ExtraArgsBefore;
  Parsed.Fix = Fix;
  Parsed.Diff = Diff;
  Parsed.Quiet = Quiet;
  Parsed.ListChecks = ListChecks;
  Parsed.DumpFacts = DumpFacts;
  return Parsed;
}

} // namespace mezzo
