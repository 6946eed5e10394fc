// mezzo-run: starts the ranks of a job on this machine, or checks a config.

#include "CommandLine.h"
#include "Foreground.h"
#include "config/config.h"
#include "config/description.h"
#include "mezzo/error.h"
#include "transport/variables.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <system_error>

using namespace mezzo::run;

namespace {

constexpr int ExitRefused = 1;
constexpr int ExitBadUsage = 2;

void checkConfig(const std::string &File, int Ranks) {
  mezzo::config::Context Context;
  Context.world_size = Ranks;
  const mezzo::config::Config Config = mezzo::config::read_file(File, Context);
  for (const std::string &Warning : Config.warnings)
    std::cerr << "mezzo: warning: " + Warning + "\n";
  std::cout << "ranks: " << Ranks << '\n' << mezzo::config::describe(Config);
}

int launch(const Request &Asked) {
  // Check MEZZO_TIMEOUT here, or every rank would report a bad value.
  if (!Asked.Timeout)
    mezzo::transport::timeout_variable();
  return runInForeground(Asked);
}

} // namespace

int main(int Count, char **Words) {
  try {
    const Request Asked = parseArguments({Words + 1, Words + Count});
    if (Asked.WantsHelp)
      std::cout << Usage;
    else if (Asked.WantsVersion)
      std::cout << "mezzo-run " MEZZO_VERSION " (" MEZZO_BUILT_WITH ")\n";
    else if (Asked.ConfigToCheck)
      checkConfig(*Asked.ConfigToCheck, Asked.Ranks);
    else
      return launch(Asked);
    if (!std::cout.flush())
      throw mezzo::Error("cannot write to stdout");
    return 0;
  } catch (const CLI::ParseError &Error) {
    std::cerr << "mezzo-run: " << Error.what() << "\n\n" << Usage;
    return ExitBadUsage;
  } catch (const mezzo::Error &Error) {
    std::cerr << Error.what() << '\n';
    return ExitRefused;
  } catch (const std::system_error &Error) {
    std::cerr << "mezzo-run: " << Error.what() << '\n';
    return ExitRefused;
  }
}
