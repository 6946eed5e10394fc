#pragma once

#include "rewrites/plan/RegionPlanner.h"

namespace mezzo {

/// Turns a plan of regions into one of 16-bit weights and explicit casts. A
/// region works with any weights, so it stays wherever the types cannot be
/// followed.
void replaceRegionsByCasts(const PlanContext &Context,
                           const RegionPlan &Regions,
                           std::vector<Decision> &Decisions);

} // namespace mezzo
