// Runs Clang over one source. It skips the bodies of library functions that are
// not templates. Threads may call these at once. The cache may be null.
#pragma once

#include "clang-tidy/ClangTidyDiagnosticConsumer.h"
#include "matchers/Facts.h"
#include "tool/Inclusions.h"
#include "tool/ReplacedFiles.h"
#include "tool/cache/HeaderCache.h"
#include "clang/Tooling/CompilationDatabase.h"

namespace mezzo {

using TidyDiagnostics = std::vector<clang::tidy::ClangTidyError>;

struct ParsedSource {
  /// One entry for each compile command; at least one.
  std::vector<FileFacts> Facts;
  /// As many.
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
