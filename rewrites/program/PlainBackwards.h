#pragma once

#include "rewrites/program/ModelAnalysis.h"

#include <set>

namespace mezzo {

/// The backward calls that differentiate only the program's own fp32 tensors,
/// with no model or weight upstream. They need no loss scale.
std::set<Span> findPlainBackwards(const ModelAnalysis &Models);

} // namespace mezzo
