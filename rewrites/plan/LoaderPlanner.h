#pragma once

#include "rewrites/plan/PlanContext.h"

namespace mezzo {

/// Shares out the data loaders that feed training, and reports training that
/// every rank would repeat.
std::vector<Decision> planLoaders(const PlanContext &Context);

} // namespace mezzo
