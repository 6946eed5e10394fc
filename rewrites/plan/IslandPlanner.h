#pragma once

#include "rewrites/plan/RegionPlanner.h"

namespace mezzo {

/// Keeps in fp32 the pieces of a region that need it: losses, custom autograd
/// functions, annotated functions, and products that must be exact.
std::vector<Decision> planIslands(const PlanContext &Context,
                                  const RegionPlan &Regions);

} // namespace mezzo
