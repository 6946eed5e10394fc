#pragma once

#include "rewrites/plan/PlanContext.h"

namespace mezzo {

/// Gives each rank its own GPU in place of the one that the program names.
std::vector<Decision> planDevices(const PlanContext &Context);

} // namespace mezzo
