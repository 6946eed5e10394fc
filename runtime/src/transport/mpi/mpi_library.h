// Starting, checking and ending MPI itself.
#pragma once

#include <string>

#include "transport/plugin.h"

namespace mezzo::transport {

/// Throws mezzo::Error if this MPI and the launcher do not go together.
void start_mpi(const Joining& joining);
void finish_mpi(const Joining& joining);

/// Once every rank has mapped MPICH's shared memory, its name can go. A job that is killed would
/// leave it behind.
void unlink_shared_memory();

/// Ends the process unless `code` is MPI_SUCCESS.
void check_mpi(int code);
[[noreturn]] void abort_job(const Place& place, const std::string& message);

}  // namespace mezzo::transport
