#pragma once

#include "rewrites/program/CallGraph.h"

namespace mezzo {

/// The unconverted sites of kind `Earlier` after which none of kind `Later` can
/// run. Empty if the program has none of the latter.
llvm::DenseSet<const Site *>
findNeverFollowedBy(const CallGraph &Calls, SiteKind Earlier, SiteKind Later);

} // namespace mezzo
