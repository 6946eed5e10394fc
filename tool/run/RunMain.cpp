// mezzo-run: checks a DeepSpeed config and prints its effective settings.

#include "config/config.h"
#include "config/description.h"
#include "mezzo/error.h"

#include <charconv>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int ExitRefused = 1;
constexpr int ExitBadUsage = 2;

constexpr const char *Usage = R"(usage: mezzo-run --check-config FILE [-n RANKS]

Checks a DeepSpeed config and prints its effective settings, without training.

  --check-config FILE  The config. Warnings and faults go to stderr.
  -n RANKS             The number of ranks for the batch sizes (default 1).
  -h, --help           Print this text.
  --version            Print the version.

Exit status: 0 if the config is accepted, 1 if it is refused, 2 for bad usage.
)";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Request {
  std::optional<std::string> File;
  int Ranks = 1;
  bool WantsHelp = false;
  bool WantsVersion = false;
};

int parseRanks(const std::string &Text) {
  int Ranks = 0;
  const char *End = Text.data() + Text.size();
  if (std::from_chars(Text.data(), End, Ranks).ptr != End || Ranks < 1)
    throw UsageError("-n needs a whole number of at least 1, not '" + Text +
                     "'");
  return Ranks;
}

Request parseArguments(const std::vector<std::string> &Arguments) {
  Request Result;
  for (size_t I = 0; I < Arguments.size(); ++I) {
    const std::string &Argument = Arguments[I];
    const size_t Equals = Argument.find('=');
    const std::string Option = Argument.substr(0, Equals);
    const auto TakeValue = [&] {
      if (Equals != std::string::npos)
        return Argument.substr(Equals + 1);
      if (++I == Arguments.size())
        throw UsageError(Option + " needs a value");
      return Arguments[I];
    };
    if (Argument == "-h" || Argument == "--help") {
      Result.WantsHelp = true;
    } else if (Argument == "--version") {
      Result.WantsVersion = true;
    } else if (Option == "-n") {
      Result.Ranks = parseRanks(TakeValue());
    } else if (Option == "--check-config" && !Result.File) {
      Result.File = TakeValue();
    } else {
      throw UsageError("unexpected argument '" + Argument + "'");
    }
  }
  if (!Result.File && !Result.WantsHelp && !Result.WantsVersion)
    throw UsageError("--check-config FILE is missing");
  return Result;
}

void checkConfig(const std::string &File, int Ranks) {
  mezzo::config::Context Context;
  Context.world_size = Ranks;
  Context.only_checks = true;
  const mezzo::config::Config Config = mezzo::config::read_file(File, Context);
  for (const std::string &Warning : Config.warnings)
    std::cerr << "mezzo: warning: " + Warning + "\n";
  std::cout << "ranks: " << Ranks << '\n' << mezzo::config::describe(Config);
}

} // namespace

int main(int Count, char **Words) {
  try {
    const Request Asked = parseArguments({Words + 1, Words + Count});
    if (Asked.WantsHelp)
      std::cout << Usage;
    else if (Asked.WantsVersion)
      std::cout << "mezzo-run " MEZZO_VERSION "\n";
    else
      checkConfig(*Asked.File, Asked.Ranks);
    if (!std::cout.flush())
      throw mezzo::Error("cannot write to stdout");
    return 0;
  } catch (const UsageError &Error) {
    std::cerr << "mezzo-run: " << Error.what() << "\n\n" << Usage;
    return ExitBadUsage;
  } catch (const mezzo::Error &Error) {
    std::cerr << Error.what() << '\n';
    return ExitRefused;
  }
}
