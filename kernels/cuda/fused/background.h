// The process's one thread for compiling.
#pragma once

#include <functional>

namespace mezzo::kernels::fused::gpu {

/// Jobs run in order, and must not throw. A fork, the end of the calling thread and the process's
/// exit each wait for the job that has begun. The exit and the forked child drop the rest.
void run_in_background(std::function<void()> job);

/// Whether this process was forked after the first call of either function. It then lacks its
/// parent's threads, and must not wait for a lock or a job that one of them may have held.
bool is_forked_child();

}  // namespace mezzo::kernels::fused::gpu
