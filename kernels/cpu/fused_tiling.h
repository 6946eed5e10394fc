// Cuts a program's space into tiles, and groups the tiles into tasks for threads.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/fused_space.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused {

using PerDimension = std::array<int64_t, kMaxDimensions + 1>;

/// Orders the dimensions as in memory, merges those that it can, and chooses the groups if they
/// mean nothing. The program must have been simplified.
void arrange_dimensions(Program& program);

/// A tile is a box: some of the innermost rows, by a piece of the columns. A task is one piece of
/// a band of rows. All of it follows from the program, so the threads cannot change a result.
struct Tiling {
  PerDimension steps;  ///< The extents of a whole tile.
  int row_dimension = kNoDimension;
  int first_tile_column = 0;  ///< The tile holds some of this dimension, and all of later ones.
  /// The dimension in which one tile most often differs from the last.
  int moving_dimension = kNoDimension;

  int64_t rows = 1;     ///< Of a whole tile.
  int64_t columns = 1;  ///< Of a whole tile.
  int64_t batches = 1;
  int64_t row_tiles = 1;  ///< In a batch.
  int64_t band_tiles = 1;
  int64_t bands = 1;   ///< In a batch.
  int64_t pieces = 1;  ///< In a row.

  int64_t tasks() const { return batches * bands * pieces; }
};

/// If a program with row reductions gets several pieces, each of its bands has one tile.
Tiling choose_tiling(const Program& program);

/// A box of points.
struct Region {
  PerDimension origin{};
  PerDimension extent{};
};

/// Counts through the tiles of some dimensions, the last fastest.
class Cursor {
 public:
  Cursor(const Program& program, const Tiling& tiling, int first, int end)
      : sizes_(program.sizes.data()), steps_(tiling.steps.data()), first_(first), end_(end) {}

  /// Returns the dimensions in which `tile` has moved.
  Dimensions seek(int64_t index, Region& tile);

 private:
  const int64_t* sizes_;
  const int64_t* steps_;
  int first_;
  int end_;
  int64_t index_ = -2;
};

}  // namespace mezzo::kernels::fused
