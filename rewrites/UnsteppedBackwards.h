#pragma once

#include "rewrites/CallGraph.h"

namespace mezzo {

/// In a program that has optimizer steps, the backward calls that none of them
/// can follow, such as one that inspects gradients after training.
llvm::DenseSet<const Site *> findUnsteppedBackwards(const CallGraph &Calls);

} // namespace mezzo
