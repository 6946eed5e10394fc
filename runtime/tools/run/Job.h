// Watching over the ranks until they have all ended.
#pragma once

#include "CommandLine.h"
#include "Descriptor.h"

#include <csignal>

namespace mezzo::run {

/// Starts the ranks, and returns mezzo-run's exit code once no process of the
/// job is left. Each byte from `Signals` is a signal for the ranks, and the end
/// of that stream kills them. SIGCHLD must be blocked. `RankMask` is the
/// signals that ranks start with blocked.
int runJob(const Request &Asked, Descriptor Signals, const sigset_t &RankMask);

} // namespace mezzo::run
