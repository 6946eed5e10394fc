// What mezzo-audit's arguments ask for.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace mezzo::audit {

extern const char *const Usage;

struct Options {
  int steps() const { return Steps.value_or(30); }

  std::optional<int> Steps;
  bool Infers = false;
  bool SkipsProfile = false;
  std::vector<std::string> Types{"bf16", "fp16"};
  std::optional<std::string> JsonFile;
  std::optional<std::string> HtmlFile;
  std::optional<std::string> TraceFile;
  int TimeoutSeconds = 600;
  bool WantsHelp = false;
  bool WantsVersion = false;
  std::vector<std::string> Command;
};

/// Throws CLI::ParseError for bad usage.
Options parseArguments(const std::vector<std::string> &Arguments);

} // namespace mezzo::audit
