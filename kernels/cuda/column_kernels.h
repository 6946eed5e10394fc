// The kernel that sums the columns of a matrix over bands of its rows.
#pragma once

#include <cstdint>

#include "common/pack_lanes.h"
#include "cuda/block.h"
#include "ops/column_sums.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels::cuda {

/// Short, so that even a narrow matrix has blocks for the whole GPU.
inline constexpr int64_t kBandRows = 64;

/// Up to this many rows, one long band is quicker than a second launch.
inline constexpr int64_t kOneBandRows = 256;

/// One block a tile: a band of rows, as wide as a warp's packs. The warps take its rows in turn.
/// `Width` divides the number of columns.
template <typename Op, int Width>
struct SumBandsKernel {
  static constexpr const char* kName = Op::kName;
  static constexpr int64_t kTileColumns = int64_t{kWarpThreads} * Width;
  static_assert(kTileColumns <= kBlockThreads);

  struct ThreadSums {
    packed::Pack<float, Width> first;
    packed::Pack<float, Width> second;
  };

  Op op;
  BandSums out;
  int64_t tiles_across;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    const int64_t band = block.index() / tiles_across;
    const int64_t first_column = block.index() % tiles_across * kTileColumns;
    auto* of_thread = block.template shared<ThreadSums>();
    block.each_thread([&](int thread) {
      const int64_t at = first_column + int64_t{thread % kWarpThreads} * Width;
      if (at < op.input.columns) of_thread[thread] = sum_rows(band, thread / kWarpThreads, at);
    });
    block.each_thread([&](int thread) {
      const int64_t column = first_column + thread;
      if (thread >= kTileColumns || column >= op.input.columns) return;
      float first = 0;
      float second = 0;
      for (int owner = thread / Width; owner < kBlockThreads; owner += kWarpThreads) {
        first += of_thread[owner].first.lane[thread % Width];
        second += of_thread[owner].second.lane[thread % Width];
      }
      out.first[band * op.input.columns + column] = first;
      if (out.second != nullptr) out.second[band * op.input.columns + column] = second;
    });
  }

 private:
  MEZZO_KERNEL_INLINE ThreadSums sum_rows(int64_t band, int warp, int64_t at) const {
    const int64_t begin = band * out.band_rows;
    const int64_t end =
        op.input.rows - begin < out.band_rows ? op.input.rows : begin + out.band_rows;
    ThreadSums sums = {};
    for (int64_t row = begin + warp; row < end; row += kBlockWarps) {
      packed::add_row(packed::Lanes<Width>{}, op, row, at, sums.first, sums.second);
    }
    return sums;
  }
};

}  // namespace mezzo::kernels::cuda
