#pragma once

#include "clang-tidy/ClangTidyOptions.h"
#include "clang/Tooling/CompilationDatabase.h"
#include "llvm/Support/Error.h"

namespace mezzo {

struct CommandLine {
  std::vector<std::string> Sources;
  std::string BuildPath;
  /// The flags after `--`, if there is one.
  std::unique_ptr<clang::tooling::CompilationDatabase> FixedCommand;
  std::vector<std::string> ExtraArgs, ExtraArgsBefore;
  /// The `.clang-tidy` of the first source, with the flags on top.
  clang::tidy::ClangTidyOptions Options;
  bool Fix = false;
  bool Diff = false;
  bool Quiet = false;
  bool ListChecks = false;
  bool DumpFacts = false;
};

/// Exits after `--help`, `--version` or a flag that it does not know.
llvm::Expected<CommandLine> parseCommandLine(int Count, const char **Arguments);

} // namespace mezzo
