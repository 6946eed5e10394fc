// Runs Clang over one source. It skips the bodies of library functions that are
// not templates. Threads may call these at once. The cache may be null.
#pragma once

#include "matchers/facts/Facts.h"
#include "tool/cache/HeaderCache.h"
#include "tool/driver/Inclusions.h"
#include "tool/driver/ReplacedFiles.h"
#include "tool/output/Reporter.h"
#include "clang/Tooling/CompilationDatabase.h"

namespace mezzo {

struct ParsedSource {
  /// One entry for each compile command; at least one.
  std::vector<FileFacts> Facts;
  /// One entry for each of the facts.
  std::vector<Inclusions> Included;
  /// Clang's errors, and what the checks of plugins found. Paths are real.
  TidyDiagnostics Diagnostics;
};

ParsedSource parseSource(const clang::tooling::CompilationDatabase &Commands,
                         const std::string &Source,
                         const clang::tidy::ClangTidyOptions &Options,
                         const clang::tidy::ClangTidyGlobalOptions &Global,
                         HeaderCache *Cache);

/// What Clang says of `Source` with these files' contents replaced. Empty if it
/// compiles.
std::string errorsWith(const clang::tooling::CompilationDatabase &Commands,
                       const std::string &Source, const Contents &Replaced,
                       HeaderCache *Cache);

} // namespace mezzo
