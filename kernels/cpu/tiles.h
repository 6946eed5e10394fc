// Splits a matrix between threads.
#pragma once

#include <cstdint>

#include "cpu/chunks.h"
#include "mezzo/kernels/cpu.h"

namespace mezzo::kernels::cpu {

/// This much of a row stays in the first-level cache from one pass to the next.
inline constexpr int64_t kPieceColumns = 2048;

/// A row costs about this many elements more than it has, for its reductions.
inline constexpr int64_t kRowOverhead = 64;

/// Calls `body(begin, end)` for ranges of `count` tasks, which have `elements` between them.
template <typename Body>
void share_tasks(int64_t count, int64_t elements, const ParallelFor& parallel_for,
                 const Body& body) {
  if (count <= 1 || elements <= kSerialElements) return body(0, count);
  parallel_for(count, body);
}

}  // namespace mezzo::kernels::cpu
