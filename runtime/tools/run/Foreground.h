// The process that the user started. It only passes signals to a second one,
// which runs the job. If either is killed, the other ends the job's processes.
#pragma once

#include "CommandLine.h"

namespace mezzo::run {

/// Returns the job's exit code.
int runInForeground(const Request &Asked);

} // namespace mezzo::run
