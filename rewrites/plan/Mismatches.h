#pragma once

#include "rewrites/plan/Decision.h"
#include "rewrites/program/ModelAnalysis.h"

namespace mezzo {

/// The ops that throw as the program is written, because their tensors are
/// certain to have different types.
std::vector<Decision> findMismatches(const ModelAnalysis &Models);

} // namespace mezzo
