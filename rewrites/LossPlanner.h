#pragma once

#include "rewrites/RegionPlanner.h"

namespace mezzo {

/// Keeps in fp32 the losses that are computed inside a region. Those outside
/// need nothing, since a region upcasts its result.
std::vector<Decision> planLosses(const ModelAnalysis &Models,
                                 const RegionPlan &Regions,
                                 const Vetoes &Vetoed);

} // namespace mezzo
