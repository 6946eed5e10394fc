#pragma once

#include "rewrites/Checks.h"
#include "clang/Tooling/CompilationDatabase.h"

namespace mezzo {

/// Runs Clang over project sources. It skips the bodies of library functions
/// that are not templates, and matches only the project's declarations.
class SourceParser {
public:
  SourceParser(const clang::tooling::CompilationDatabase &Commands,
               clang::tidy::ClangTidyContext &Context)
      : Commands(Commands), Context(Context) {}

  /// One entry for each compile command of `Source`; at least one. Clang's
  /// errors go to `Errors`.
  std::vector<FileFacts> collectFacts(const std::string &Source,
                                      Checks &Enabled,
                                      clang::DiagnosticConsumer &Errors);

  /// What Clang says of `Source` with these files' contents replaced. Empty if
  /// it compiles.
  std::string errorsWith(const std::string &Source,
                         const std::map<std::string, std::string> &Replaced);

private:
  bool parse(const std::string &Source, Checks *Enabled,
             const std::map<std::string, std::string> &Replaced,
             clang::DiagnosticConsumer &Errors);

  const clang::tooling::CompilationDatabase &Commands;
  clang::tidy::ClangTidyContext &Context;
};

} // namespace mezzo
