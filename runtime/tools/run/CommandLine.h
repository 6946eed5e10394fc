// What mezzo-run's arguments ask for.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace mezzo::run {

extern const char *const Usage;

struct Request {
  /// The program and its arguments.
  std::vector<std::string> Command;
  std::optional<std::string> ConfigToCheck;
  std::optional<std::string> Timeout;
  int Ranks = 1;
  bool ShowsAllStdout = false;
  bool WantsHelp = false;
  bool WantsVersion = false;
};

/// Throws CLI::ParseError for bad usage.
Request parseArguments(const std::vector<std::string> &Arguments);

} // namespace mezzo::run
