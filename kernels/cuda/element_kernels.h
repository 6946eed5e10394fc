// The kernels that apply an operation to a table of tensors, one chunk a block.
#pragma once

#include <cstdint>

#include "common/pack_lanes.h"
#include "cuda/block.h"
#include "cuda/item_table.h"
#include "ops/addresses.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels::cuda {

/// Calls `visit(lanes, at)` for one thread's share of a chunk. Neighbours take neighbouring packs.
template <typename Op, typename Item, typename Visit>
MEZZO_KERNEL_INLINE void walk_chunk(const Item& item, const Chunk& chunk, int64_t thread,
                                    const Visit& visit) {
  constexpr int64_t kWidth = packed::kWidthOf<typename Op::Narrowest>;
  static_assert(kChunkElements % kWidth == 0);
  const bool aligned = addresses_of(item) % packed::kAccessBytes == 0;
  const int64_t packs_end = aligned ? chunk.end - chunk.end % kWidth : chunk.begin;
  for (int64_t at = chunk.begin + thread * kWidth; at < packs_end; at += kBlockThreads * kWidth) {
    visit(packed::Lanes<kWidth>{}, at);
  }
  for (int64_t at = packs_end + thread; at < chunk.end; at += kBlockThreads) {
    visit(packed::Lanes<1>{}, at);
  }
}

template <typename Op, typename Item>
struct ForEachKernel {
  static constexpr const char* kName = Op::kName;

  Op op;
  ItemTable<Item> table;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    Op prepared = op;
    if (!prepared.prepare()) return;
    const Chunk chunk = table.chunk_of(block.index());
    const Item item = table.items[chunk.slot];
    block.each_thread([&](int thread) {
      walk_chunk<Op>(item, chunk, thread,
                     [&](auto lanes, int64_t at) { packed::apply(lanes, prepared, item, at); });
    });
  }
};

/// Also leaves each chunk's sum of squares, for the kernels in tally_kernels.h.
template <typename Op>
struct MeasureKernel {
  static constexpr const char* kName = Op::kName;

  Op op;
  ItemTable<GradientItem> table;
  double* chunk_sums;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    Op prepared = op;
    const bool runs = prepared.prepare();
    const Chunk chunk = table.chunk_of(block.index());
    const GradientItem item = table.items[chunk.slot];
    const auto thread_sum = [&](int thread) {
      double sum = 0;
      if (!runs) return sum;
      walk_chunk<Op>(item, chunk, thread, [&](auto lanes, int64_t at) {
        sum += packed::sum_of_squares(packed::apply(lanes, prepared, item, at));
      });
      return sum;
    };
    reduce_sum(block, thread_sum, [&](double sum) { chunk_sums[block.index()] = sum; });
  }
};

}  // namespace mezzo::kernels::cuda
