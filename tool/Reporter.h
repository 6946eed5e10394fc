#pragma once

#include "clang-tidy/ClangTidy.h"
#include "rewrites/Checks.h"
#include "clang/Basic/FileManager.h"

namespace mezzo {

/// Passes diagnostics through clang-tidy's own filters and printer.
class Reporter {
public:
  explicit Reporter(clang::tidy::ClangTidyOptions Options);

  clang::tidy::ClangTidyContext &context() { return Context; }
  clang::DiagnosticConsumer &consumer() { return Consumer; }
  SourceTexts &texts() { return Texts; }

  /// Whether the finding would be shown, and not be silenced by NOLINT or the
  /// header filter. `IsInSource` is false for a header.
  bool isShown(const Finding &Found, PlannedCheck &Check, bool IsInSource);
  void report(const Finding &Found, PlannedCheck &Check);

  /// Prints what was reported. Returns whether any of it is an error.
  bool print();
  void discard() { Consumer.take(); }

private:
  clang::tidy::ClangTidyContext Context;
  clang::tidy::ClangTidyDiagnosticConsumer Consumer;
  clang::DiagnosticOptions EngineOptions;
  clang::DiagnosticsEngine Engine;
  clang::FileManager Files;
  clang::SourceManager Sources;
  SourceTexts Texts;
};

} // namespace mezzo
