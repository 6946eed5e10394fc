#pragma once

#include "rewrites/Policy.h"
#include "llvm/ADT/ArrayRef.h"

#include <set>

namespace mezzo {

struct PlanRequest {
  /// The real paths of the sources that the user named. Only they and the
  /// project headers that they include may change.
  std::set<std::string> Sources;
  Policy Wanted;
  Vetoes Vetoed;
};

/// Which files that have no facts yet could change a plan.
enum class OtherFiles { None, SharingHeaders, All };

/// What to do with all the requested programs. Each is converted whole or not
/// at all, and no edit lands in code that an unconverted program runs.
struct Plan {
  /// In source order, and each once.
  std::vector<Decision> Decisions;
  OtherFiles Needs = OtherFiles::None;
  bool SawMain = true;
  /// Whether some region, backward call or step is mezzo's already.
  bool IsPartlyConverted = false;
  /// Whether any code will run in 16 bits.
  bool HasRegions = false;
};

/// The result points into `Files`.
Plan makePlan(llvm::ArrayRef<FileFacts> Files, const PlanRequest &Request);

} // namespace mezzo
