#include "CommandLine.h"

#include "OptionParser.h"
#include "Text.h"

#include <algorithm>

namespace mezzo::audit {

const char *const Usage =
    R"(usage: mezzo-audit [OPTION...] -- PROGRAM [ARGUMENT...]

Says whether a converted program is safe in 16 bits, which type to use, what
that gains, and where a step's time and memory go. It runs the program several
times, in fp32 and in each type, with the same seed, and ends each run after
some optimizer steps. The program's checkpoints go to a temporary folder, and
older files are not replaced or deleted.

  --steps N          The steps of each run (at least 3). By default it compares
                     30 closely, and then the losses of up to 2000.
  --infer            Take each region for a step, and compare its results. A
                     program that ends with no step gets this by itself.
  --types LIST       The types to audit (default bf16,fp16).
  --html FILE        Write a page with curves, histograms, the profile and
                     every op.
  --json FILE        Write all results. With "-" they go to stdout, and the
                     verdict to stderr.
  --trace FILE       Write the profiled steps as a trace that Perfetto opens.
  --no-profile       Leave out the runs that profile time and memory.
  --timeout SECONDS  How long to wait for each step (default 600).
  -h, --help         Print this text.
  --version          Print the version.

Exit status: 0 if every type is safe, 1 if one is unsafe, and 2 if the audit
could not tell or could not run.
)";

static std::vector<std::string> parseTypes(const std::string &List) {
  std::vector<std::string> Types;
  std::istringstream Words(List + ',');
  for (std::string Type; std::getline(Words, Type, ',');) {
    if (Type != "bf16" && Type != "fp16")
      throw CLI::ValidationError(
          "--types takes bf16, fp16 or bf16,fp16, not '" + List + "'");
    if (std::find(Types.begin(), Types.end(), Type) == Types.end())
      Types.push_back(Type);
  }
  return Types;
}

Options parseArguments(const std::vector<std::string> &Arguments) {
  Options Result;
  std::string Types = joined(Result.Types, ",");
  CLI::App Parser;
  Parser.set_help_flag();
  Parser.option_defaults()->take_last();
  Parser.add_flag("-h,--help", Result.WantsHelp);
  Parser.add_flag("--version", Result.WantsVersion);
  Parser.add_flag("--infer", Result.Infers);
  Parser.add_flag("--no-profile", Result.SkipsProfile);
  Parser.add_option("--steps", Result.Steps)
      ->transform(run::wholeNumberFrom(3));
  Parser.add_option("--timeout", Result.TimeoutSeconds)
      ->transform(run::wholeNumberFrom(1));
  Parser.add_option("--types", Types);
  Parser.add_option("--html", Result.HtmlFile)->check(run::checkFileName);
  Parser.add_option("--json", Result.JsonFile)->check(run::checkFileName);
  Parser.add_option("--trace", Result.TraceFile)->check(run::checkFileName);
  Result.Command = run::parseUpToProgram(Parser, Arguments);
  Result.Types = parseTypes(Types);

  if (Result.HtmlFile == "-" ||
      (Result.HtmlFile && Result.HtmlFile == Result.JsonFile))
    throw CLI::ValidationError("--html needs a file of its own");
  if (Result.TraceFile == "-" ||
      (Result.TraceFile && (Result.TraceFile == Result.JsonFile ||
                            Result.TraceFile == Result.HtmlFile)))
    throw CLI::ValidationError("--trace needs a file of its own");
  if (Result.TraceFile && Result.SkipsProfile)
    throw CLI::ValidationError(
        "--trace writes the profile, which --no-profile leaves out");
  if (Result.Command.empty() && !Result.WantsHelp && !Result.WantsVersion)
    throw CLI::ValidationError("the program to run is missing");
  return Result;
}

} // namespace mezzo::audit
