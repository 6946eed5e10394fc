#pragma once

#include "rewrites/plan/Policy.h"
#include "llvm/ADT/ArrayRef.h"

#include <functional>
#include <set>

namespace mezzo {

/// How far a conversion may go from the sources that were named.
enum class PlanScope {
  /// Only they and the project headers that they include may change.
  NamedSources,
  /// So may the rest of their programs, and the programs that share the edited
  /// code. The plan is the same whichever of all those sources is named.
  WholePrograms,
  /// The source is one of a build whose others cannot be read.
  OneUnit,
};

struct PlanRequest {
  /// The real paths of the sources that the user named.
  std::set<std::string> Sources;
  /// Sources that have no facts, though their own compiler may take them. They
  /// count as code that is not in sight, whose headers must not change.
  std::set<std::string> Unreadable;
  PlanScope Extent = PlanScope::NamedSources;
  /// For each source that has no entry in `WantedBy`.
  Policy Wanted;
  /// By source. A program gets the checks of all its sources, and the style of
  /// its first.
  std::map<std::string, Policy> WantedBy;
  /// Why the user rules this edit out, or empty. It may be unset.
  std::function<std::string(const Decision &Edit)> ReasonAgainst;
};

/// Which files that have no facts yet could change a plan.
enum class OtherFiles { None, SharingHeaders, All };

/// What to do with all the requested programs. Each is converted whole or not
/// at all, and no edit lands in code that an unconverted program runs.
struct Plan {
  /// In source order, and each once.
  std::vector<Decision> Decisions;
  OtherFiles Needs = OtherFiles::None;
  /// The sources that were not named, but that the edits reach into.
  std::set<std::string> Unnamed;
  /// The sources that no `main` reaches, if their conversion has edits.
  std::set<std::string> Unreached;
  bool SawMain = false;
  /// Whether some region, backward call or step is mezzo's already.
  bool IsPartlyConverted = false;
  /// Whether the sources have regions or 16-bit weights of mezzo's already.
  bool IsLowered = false;
};

/// The result points into `Files`.
Plan makePlan(llvm::ArrayRef<FileFacts> Files, const PlanRequest &Request);

} // namespace mezzo
