// Runs a plan's steps over its tiles.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cpu/fused_plan.h"
#include "mezzo/kernels/cpu.h"

namespace mezzo::kernels::fused {

/// Floats that start on a cache line, and are not initialized.
class AlignedFloats {
 public:
  explicit AlignedFloats(int64_t count);
  float* data() const { return data_; }

 private:
  std::unique_ptr<float[]> memory_;
  float* data_;
};

/// One thread's values. It keeps those that the next tile shares with the last.
class Walker {
 public:
  /// `band_sums` takes the column sums of every task. It is needed if a batch has several bands.
  explicit Walker(const Plan& plan, float* band_sums = nullptr);

  void run_tasks(int64_t begin, int64_t end);
  /// Adds up the bands of one piece of a batch, and stores the column sums.
  void finish_column_sums(int64_t batch, int64_t piece);

  const Region& tile() const { return current_.tile; }

 private:
  struct Position {
    explicit Position(const Plan& plan);
    /// Returns the dimensions in which the tile has moved.
    Dimensions seek(int64_t row_tile, int64_t piece);

    Cursor rows;
    Cursor pieces;
    Region tile;
  };

  void prefetch(int64_t row_tile, int64_t piece);
  void run_tile(int64_t piece, float* sums);
  void store_column_sums(const float* sums);

  const Plan& plan_;
  float* band_sums_;
  AlignedFloats memory_;  ///< The slots, then one task's column sums, then `spare_`.
  float* spare_;
  std::vector<Operand> values_;
  Prefetcher prefetcher_;
  Position current_;
  Position next_;
  int64_t last_columns_ = 0;
  Dimensions moved_ = ~Dimensions{0};
};

void run_plan(const Plan& plan, const ParallelFor& parallel_for);

}  // namespace mezzo::kernels::fused
