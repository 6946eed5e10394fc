#include "CommandLine.h"

#include "transport/variables.h"

#include <charconv>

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

static int parseRanks(const std::string &Text) {
  int Ranks = 0;
  const char *End = Text.data() + Text.size();
  if (std::from_chars(Text.data(), End, Ranks).ptr != End || Ranks < 1)
    throw UsageError("-n needs a whole number of at least 1, not '" + Text +
                     "'");
  return Ranks;
}

static void checkCombination(const Request &Asked) {
  if (Asked.WantsHelp || Asked.WantsVersion)
    return;
  if (Asked.Timeout && !transport::parse_timeout(*Asked.Timeout))
    throw UsageError("--timeout needs a number of seconds above 0, not '" +
                     *Asked.Timeout + "'");
  if (Asked.ConfigToCheck && !Asked.Command.empty())
    throw UsageError("unexpected argument '" + Asked.Command[0] +
                     "': --check-config runs no program");
  if (!Asked.ConfigToCheck && Asked.Command.empty())
    throw UsageError("the program to run is missing");
}

Request parseArguments(const std::vector<std::string> &Arguments) {
  Request Result;
  OptionReader Reader(Arguments);
  while (Reader.next()) {
    const std::string Option = Reader.name();
    if (Reader.isFlag("-h") || Reader.isFlag("--help"))
      Result.WantsHelp = true;
    else if (Reader.isFlag("--version"))
      Result.WantsVersion = true;
    else if (Reader.isFlag("--all-stdout"))
      Result.ShowsAllStdout = true;
    else if (Option == "-n" || Option == "-np") // As for mpirun.
      Result.Ranks = parseRanks(Reader.takeValue());
    else if (Option == "--timeout")
      Result.Timeout = Reader.takeValue();
    else if (Option == "--check-config" && !Result.ConfigToCheck)
      Result.ConfigToCheck = Reader.takeValue();
    else
      Reader.refuse();
  }
  Result.Command = Reader.rest();
  checkCombination(Result);
  return Result;
}

} // namespace mezzo::run
