#include "CommandLine.h"

#include "OptionParser.h"
#include "transport/variables.h"

#include <algorithm>

namespace mezzo::run {

const char *const Usage =
    R"(usage: mezzo-run [-n RANKS] [OPTION...] PROGRAM [ARGUMENT...]
       mezzo-run [-n RANKS] --check-config FILE

Starts the ranks of a job on this machine. Rank 0 has stdin and stdout, and
every rank's stderr is labelled. When one rank fails, the others end.

  -n RANKS             The number of ranks (default 1).
  --timeout SECONDS    How long ranks wait for one that stalls. It sets
                       MEZZO_TIMEOUT (default 1800).
  --all-stdout         Also print the other ranks' stdout, labelled.
  --check-config FILE  Check a DeepSpeed config and print its effective
                       settings, without training.
  -h, --help           Print this text.
  --version            Print the version, and what the runtime was built with.
                       Several ranks need MPI on CPUs, and NCCL on GPUs.

Example, with a ZeRO stage in the config:
  MEZZO_CONFIG=ds_config.json mezzo-run -n 8 ./train --epochs 3

Exit status: that of the rank that failed, or 128 plus the signal that killed
it; 1 if the config is refused; 2 for bad usage; 126 or 127 if the program
cannot be started.
)";

static std::string checkTimeout(const std::string &Text) {
  return transport::parse_timeout(Text)
             ? ""
             : "needs a number of seconds above 0, not '" + Text + "'";
}

Request parseArguments(const std::vector<std::string> &Arguments) {
  Request Result;
  CLI::App Parser;
  Parser.set_help_flag();
  Parser.add_flag("-h,--help", Result.WantsHelp);
  Parser.add_flag("--version", Result.WantsVersion);
  Parser.add_flag("--all-stdout", Result.ShowsAllStdout);
  Parser.add_option("-n", Result.Ranks)
      ->transform(wholeNumberFrom(1))
      ->take_last();
  Parser.add_option("--timeout", Result.Timeout)
      ->check(checkTimeout)
      ->take_last();
  Parser.add_option("--check-config", Result.ConfigToCheck)
      ->check(checkFileName);

  // CLI11 would read mpirun's "-np" as "-n p". The program's own arguments are
  // taken from the original words, since they may include a "-np" too.
  std::vector<std::string> Words = Arguments;
  std::replace(Words.begin(), Words.end(), std::string("-np"),
               std::string("-n"));
  const auto Length =
      static_cast<std::ptrdiff_t>(parseUpToProgram(Parser, Words).size());
  Result.Command.assign(Arguments.end() - Length, Arguments.end());

  if (Result.WantsHelp || Result.WantsVersion)
    return Result;
  if (Result.ConfigToCheck && !Result.Command.empty())
    throw CLI::ValidationError("unexpected argument '" + Result.Command[0] +
                               "': --check-config runs no program");
  if (!Result.ConfigToCheck && Result.Command.empty())
    throw CLI::ValidationError("the program to run is missing");
  return Result;
}

} // namespace mezzo::run
