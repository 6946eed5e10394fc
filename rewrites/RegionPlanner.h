#pragma once

#include "rewrites/Decision.h"
#include "rewrites/ModelAnalysis.h"

namespace mezzo {

struct RegionPlan {
  std::vector<Decision> Decisions;
  /// The sites that will run in a region, new or already written.
  llvm::DenseSet<const Site *> Lowered;
};

/// Puts a region around each outermost entry into a model that is safe. Where
/// an entry is not, it goes one level in and tries the layers that it calls:
/// every region upcasts its result, so the code between them stays in fp32.
RegionPlan planRegions(const ModelAnalysis &Models, const Vetoes &Vetoed);

} // namespace mezzo
