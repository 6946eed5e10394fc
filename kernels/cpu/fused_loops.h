// The inner loops of fused programs. Each runs one instruction over one tile.
#pragma once

#include <cstdint>

#include "mezzo/kernels/cpu.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused {

/// A value over a tile. A step is 0 where the value does not vary. If it does not vary over the
/// columns, each row holds it once in every lane of a vector, so that one loop serves all shapes.
struct Operand {
  const float* data = nullptr;
  int64_t row_step = 0;
  int64_t column_step = 0;  ///< 0 or 1.
};

struct Target {
  float* data = nullptr;
  int64_t row_step = 0;
};

/// Elements of a tensor. The strides count elements.
struct Plane {
  void* data;
  int64_t row_stride;
  int64_t column_stride;
};

struct Loops {
  /// Reads and writes whole vectors, past the last column. A reduction writes one vector a row.
  using Compute = void (*)(const Operand& a, const Operand& b, const Operand& c, Target result,
                           int64_t rows, int64_t columns);
  /// These two touch nothing past the last column.
  using Load = void (*)(const Plane& source, Target result, int64_t rows, int64_t columns);
  using Write = void (*)(const Operand& values, const Plane& target, int64_t rows, int64_t columns);

  int64_t lanes;
  Compute (*compute)(Op op);
  /// One loop for two ops, which saves a store and a load, or null. The first takes `a` and `b`.
  /// The second takes that result and `c`, in the other order if `swapped`.
  Compute (*compute_pair)(Op first, Op second, bool swapped);
  Load (*load)(Element type);
  Write (*store)(Element type);
  /// Adds every row to `sums`, in whole vectors.
  void (*add_rows)(const Operand& values, float* sums, int64_t rows, int64_t columns);
  /// The counts are those of `values`. It touches nothing beyond them.
  void (*transpose)(const Operand& values, Target result, int64_t rows, int64_t columns);
};

const Loops& scalar_loops();

#ifdef MEZZO_WITH_HIGHWAY
/// For the best instruction set that Highway reports at the time of this call.
const Loops& highway_loops();
#endif

/// run_on_cpu(), with a choice of loops.
void run_with(const Loops& loops, const Program& program, const ParallelFor& parallel_for);

}  // namespace mezzo::kernels::fused
