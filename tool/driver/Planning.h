#pragma once

#include "tool/driver/Project.h"

namespace mezzo {

/// The plan for a project whose named sources have been read.
class Planning {
public:
  Planning(Project &Sources, const CommandLine &Given, PlanScope Extent)
      : Sources(Sources), Given(Given), Extent(Extent) {}

  /// Plans, and reads more sources for as long as the plan depends on them.
  /// With `TriesEdits` it also plans around each edit that does not compile.
  /// Call it before the other methods.
  llvm::Error run(bool TriesEdits);

  const Proposal &proposal() const { return Proposed; }
  /// Nothing if the user has suppressed it.
  std::optional<clang::tidy::ClangTidyError> diagnosticOf(const Finding &Found);
  /// An error for each NOLINTBEGIN or NOLINTEND that lacks the other.
  TidyDiagnostics unmatchedNoLints() const;

private:
  Project &Sources;
  const CommandLine &Given;
  const PlanScope Extent;
  std::unique_ptr<Filters> Exclusions;
  Proposal Proposed;
};

} // namespace mezzo
