#pragma once

#include "rewrites/program/CallGraph.h"

namespace mezzo {

/// The unconverted `IsEarlier` sites after which no `IsLater` site can run.
/// Empty if the program has none of the latter.
llvm::DenseSet<const Site *> findNeverFollowedBy(const CallGraph &Calls,
                                                 SiteFilter IsEarlier,
                                                 SiteFilter IsLater);

} // namespace mezzo
