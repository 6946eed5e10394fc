#pragma once

#include "rewrites/plan/Decision.h"
#include "rewrites/program/ModelAnalysis.h"

namespace mezzo {

/// Converts every backward, clip and step of a program. If one cannot be
/// converted, or they do not pair up, the result has a Withhold decision, and
/// nothing in the program may change.
std::vector<Decision> planScaling(const ModelAnalysis &Models,
                                  const Vetoes &Vetoed);

} // namespace mezzo
