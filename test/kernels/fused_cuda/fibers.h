// Runs the threads of one GPU block on the calling thread.
#pragma once

#include <functional>

namespace mezzo::kernels::test {

/// Runs `body` on each thread, and sets `thread_index` whenever it switches. A warp runs as far
/// ahead of the others as barriers allow. Throws if threads disagree on a shuffle or a barrier.
void run_block(int threads, bool backwards, unsigned& thread_index,
               const std::function<void()>& body);

/// Returns the value of the thread whose index differs by `mask`.
float shuffle_in_warp(float value, int mask);

void wait_for_block();

}  // namespace mezzo::kernels::test
