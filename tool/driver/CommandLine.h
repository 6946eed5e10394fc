#pragma once

#include "clang-tidy/ClangTidyOptions.h"
#include "tool/cache/CacheSettings.h"
#include "llvm/Support/Error.h"

namespace mezzo {

enum class Task { Convert, ListChecks, DumpConfig, VerifyConfig, DumpFacts };

struct CommandLine {
  Task Asked = Task::Convert;
  std::vector<std::string> Sources;

  std::string BuildPath;
  /// The words after `--`, if there is one.
  std::optional<std::vector<std::string>> FixedCommand;
  std::vector<std::string> ExtraArgs, ExtraArgsBefore;

  /// At most one of these is set.
  std::optional<std::string> Config, ConfigFile;
  /// The flags that override a configuration.
  clang::tidy::ClangTidyOptions Overrides;
  clang::tidy::ClangTidyGlobalOptions Global;
  bool AllowNoChecks = false;

  bool Fix = false, FixErrors = false, FixNotes = false;
  bool Diff = false;
  std::string ExportPath, OutputFolder;
  bool FailsOnChanges = false;
  /// The run is for a build that converts its program, as mezzo_enable does.
  bool IsForBuild = false;

  unsigned Jobs = 1;
  CacheSettings Cache;
  bool Quiet = false;
};

/// `Arguments` lack the program's name. Loads the plugins. Exits after
/// `--help`, `--version` or an unknown flag.
llvm::Expected<CommandLine>
parseCommandLine(const std::vector<std::string> &Arguments);

} // namespace mezzo
