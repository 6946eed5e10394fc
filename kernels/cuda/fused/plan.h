// How one program is launched: the structure that names its kernels, and the figures that they
// take.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/fused/structure.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused::gpu {

/// One for each pass, and one that finishes the column sums.
inline constexpr int kMaxKernels = kMaxInstructions + 1;

/// Tests shrink these, so that small programs take the paths of large ones.
struct Limits {
  int multiprocessors = 1;
  /// Leaves room for the indices of threads that are past the end.
  int64_t narrow_indices = (int64_t{1} << 31) - (int64_t{1} << 16);
};

struct OperandFigures {
  uintptr_t address = 0;  ///< Of the point 0, which a guard may keep from being read.
  std::array<int64_t, kMaxDimensions> strides{};
  int64_t extent = 0;  ///< The greatest index.
  /// A guard holds for the indices in [low, high).
  int64_t low = 0;
  int64_t high = 0;
};

struct Figures {
  std::array<int64_t, kMaxDimensions> sizes{};
  std::array<OperandFigures, kMaxOperands> operands{};
  std::array<float, kMaxInstructions> constants{};
  int64_t batches = 1;
  int64_t rows = 1;    ///< Of one batch.
  int64_t chunks = 1;  ///< Of one row.
  int64_t bands = 1;
  int64_t splits = 1;
  int64_t split_chunks = 1;
  /// A block that adds up the bands' column sums takes 2 to this power of the columns.
  int finish_shift = 0;
  /// In floats. The bands' column sums come first, and the splits' row reductions follow.
  int64_t column_scratch = 0;
  int64_t row_scratch = 0;
};

struct Plan {
  Structure structure;
  Figures figures;
  /// The grid of each kernel, in the order of launch. The last is left out if it is 0.
  std::array<int64_t, kMaxKernels> blocks{};
  int kernels = 0;

  size_t scratch_bytes() const {
    return (figures.column_scratch + figures.row_scratch) * sizeof(float);
  }
};

Plan make_plan(const Program& program, const Limits& limits);

}  // namespace mezzo::kernels::fused::gpu
