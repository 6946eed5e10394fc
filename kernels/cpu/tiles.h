// Splits a matrix between threads.
#pragma once

#include <cstdint>

#include "cpu/chunks.h"
#include "mezzo/kernels/cpu.h"

namespace mezzo::kernels::cpu {

/// This much of a row stays in the first-level cache from one pass to the next.
inline constexpr int64_t kPieceColumns = 2048;

/// Fixed, so that columns are summed in the same order however many threads there are.
inline constexpr int64_t kBandRows = 128;

/// Column sums advance along this many rows at once: few enough streams for the prefetcher.
inline constexpr int64_t kRowsTogether = 8;

/// A row costs about this many elements more than it has, for its reductions.
inline constexpr int64_t kRowOverhead = 64;

struct Tile {
  int64_t first_row;
  int64_t end_row;
  int64_t first_column;
  int64_t end_column;
};

/// Calls `body(begin, end)` for ranges of `count` tasks, which have `elements` between them.
template <typename Body>
void share_tasks(int64_t count, int64_t elements, const ParallelFor& parallel_for,
                 const Body& body) {
  if (count <= 1 || elements <= kSerialElements) return body(0, count);
  parallel_for(count, body);
}

}  // namespace mezzo::kernels::cpu
