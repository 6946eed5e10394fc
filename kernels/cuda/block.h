// Kernels are written against a `Block`, so that tests can run the same code without a GPU:
//   index()               the block's place in the launch;
//   each_thread(phase)    calls `phase(thread)` on every thread, and then waits for all of them;
//   each_warp(phase)      calls `phase(warp)` on every warp, and then waits for all of them;
//   shared<Value>()       shared memory for one `Value` a thread.
// The threads of a warp all run its phase, and must take the same branches outside these calls:
//   index()               the warp's place in the block;
//   each_thread(phase)    calls `phase(thread)` on each of its kThreads threads, and does not wait;
//   merge_all(gather)     merges every `gather(thread)` in a fixed order, and gives all the result.
#pragma once

#include "ops/kernel_inline.h"

namespace mezzo::kernels::cuda {

inline constexpr int kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockWarps = kBlockThreads / kWarpThreads;

/// Combines every thread's `gather(thread)`, always in the same order, and has one thread `finish`.
template <typename Block, typename Gather, typename Combine, typename Finish>
MEZZO_KERNEL_INLINE void reduce(Block block, const Gather& gather, const Combine& combine,
                                const Finish& finish) {
  auto* values = block.template shared<decltype(gather(0))>();
  block.each_thread([&](int thread) { values[thread] = gather(thread); });
  for (int half = kBlockThreads / 2; half > 0; half /= 2) {
    block.each_thread([&](int thread) {
      if (thread < half) values[thread] = combine(values[thread], values[thread + half]);
    });
  }
  block.each_thread([&](int thread) {
    if (thread == 0) finish(values[0]);
  });
}

template <typename Block, typename Gather, typename Finish>
MEZZO_KERNEL_INLINE void reduce_sum(Block block, const Gather& gather, const Finish& finish) {
  reduce(block, gather, [](double a, double b) { return a + b; }, finish);
}

}  // namespace mezzo::kernels::cuda
