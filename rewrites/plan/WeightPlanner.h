#pragma once

#include "rewrites/plan/RegionPlanner.h"

namespace mezzo {

Layout chooseLayout(const ModelAnalysis &Models, const Policy &Wanted);

/// What 16-bit weights need. Marks and checkpoints are planned for fp32 weights
/// too, since a config can change the layout at run time.
std::vector<Decision> planWeights(const PlanContext &Context,
                                  const RegionPlan &Regions);

} // namespace mezzo
