#include "CommandLine.h"

#include "Text.h"

#include <algorithm>
#include <charconv>

namespace mezzo::audit {

const char *const Usage =
    R"(usage: mezzo-audit [OPTION...] -- PROGRAM [ARGUMENT...]

Says whether a converted program is safe in 16 bits, which type to use, and what
that gains. It runs the program several times, in fp32 and in each type, with
the same seed, and ends each run after some optimizer steps. The program's
checkpoints go to a temporary folder, and older files are not replaced or
deleted.

  --steps N          The steps of each run (at least 3). By default it compares
                     30 closely, and then the losses of up to 2000.
  --infer            Take each region for a step, and compare its results. A
                     program that ends with no step gets this by itself.
  --types LIST       The types to audit (default bf16,fp16).
  --html FILE        Write a page with curves, histograms and every op.
  --json FILE        Write all results. With "-" they go to stdout, and the
                     verdict to stderr.
  --timeout SECONDS  How long to wait for each step (default 600).
  -h, --help         Print this text.
  --version          Print the version.

Exit status: 0 if every type is safe, 1 if one is unsafe, and 2 if the audit
could not tell or could not run.
)";

static int parseCount(const std::string &Option, const std::string &Text,
                      int Least) {
  int Count = 0;
  const char *End = Text.data() + Text.size();
  if (std::from_chars(Text.data(), End, Count).ptr != End || Count < Least)
    throw UsageError(text(Option, " needs a whole number of at least ", Least,
                          ", not '", Text, "'"));
  return Count;
}

static std::vector<std::string> parseTypes(const std::string &List) {
  std::vector<std::string> Types;
  std::istringstream Words(List + ',');
  for (std::string Type; std::getline(Words, Type, ',');) {
    if (Type != "bf16" && Type != "fp16")
      throw UsageError("--types takes bf16, fp16 or bf16,fp16, not '" + List +
                       "'");
    if (std::find(Types.begin(), Types.end(), Type) == Types.end())
      Types.push_back(Type);
  }
  return Types;
}

Options parseArguments(const std::vector<std::string> &Arguments) {
  Options Result;
  run::OptionReader Reader(Arguments);
  while (Reader.next()) {
    const std::string Option = Reader.name();
    if (Reader.isFlag("-h") || Reader.isFlag("--help"))
      Result.WantsHelp = true;
    else if (Reader.isFlag("--version"))
      Result.WantsVersion = true;
    else if (Reader.isFlag("--infer"))
      Result.Infers = true;
    else if (Option == "--steps")
      Result.Steps = parseCount(Option, Reader.takeValue(), 3);
    else if (Option == "--timeout")
      Result.TimeoutSeconds = parseCount(Option, Reader.takeValue(), 1);
    else if (Option == "--types")
      Result.Types = parseTypes(Reader.takeValue());
    else if (Option == "--html")
      Result.HtmlFile = Reader.takeValue();
    else if (Option == "--json")
      Result.JsonFile = Reader.takeValue();
    else
      Reader.refuse();
  }
  Result.Command = Reader.rest();
  if (Result.HtmlFile == "" || Result.JsonFile == "")
    throw UsageError("a file's name is empty");
  if (Result.HtmlFile == "-" ||
      (Result.HtmlFile && Result.HtmlFile == Result.JsonFile))
    throw UsageError("--html needs a file of its own");
  if (Result.Command.empty() && !Result.WantsHelp && !Result.WantsVersion)
    throw UsageError("the program to run is missing");
  return Result;
}

} // namespace mezzo::audit
