// The kernels that apply an operation to each row of a matrix.
#pragma once

#include <cstdint>

#include "common/pack_lanes.h"
#include "cuda/block.h"
#include "cuda/teams.h"
#include "ops/kernel_inline.h"
#include "ops/matrix.h"

namespace mezzo::kernels::cuda {

/// A row up to this wide would give each thread of a block one 16-bit pack at most.
inline constexpr int64_t kWarpRowColumns = 2048;

template <typename Threads, typename Op>
MEZZO_KERNEL_INLINE void run_row(Threads threads, const Op& op, int64_t row) {
  constexpr int kWidth = packed::kWidthOf<typename Op::Narrowest>;
  // Packs start where the input is aligned, so that an odd stride does not rule them out. An
  // output with another stride may still do so.
  const uintptr_t bytes_short = (0 - address_of(op.input, row, 0)) % packed::kAccessBytes;
  const auto begin = static_cast<int64_t>(bytes_short / sizeof(*op.input.data));
  const int64_t columns = op.input.columns;
  RowTeam<Threads, kWidth> team = {threads, 0, 0, columns};
  if (begin < columns && op.addresses(row, begin) % packed::kAccessBytes == 0) {
    team.packs_begin = begin;
    team.packs_end = columns - (columns - begin) % kWidth;
  }
  packed::apply_to_row(team, op, row);
}

template <typename Op>
struct WarpPerRowKernel {
  static constexpr const char* kName = Op::kName;

  Op op;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    block.each_warp([&](auto warp) {
      const int64_t row = block.index() * kBlockWarps + warp.index();
      if (row < op.input.rows) run_row(warp, op, row);
    });
  }
};

template <typename Op>
struct BlockPerRowKernel {
  static constexpr const char* kName = Op::kName;

  Op op;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    run_row(AllWarps<Block>{block}, op, block.index());
  }
};

}  // namespace mezzo::kernels::cuda
