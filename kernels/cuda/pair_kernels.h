// The two stages that give an operation two norms of each item. They use no atomics, so every run
// gives the same result.
#pragma once

#include <cstdint>

#include "common/pack_lanes.h"
#include "common/square_sums.h"
#include "cuda/block.h"
#include "cuda/element_kernels.h"
#include "cuda/item_table.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels::cuda {

template <typename Block, typename Gather, typename Finish>
MEZZO_KERNEL_INLINE void reduce_pair(Block block, const Gather& gather, const Finish& finish) {
  reduce(
      block, gather, [](const SquareSums& a, const SquareSums& b) { return merge(a, b); }, finish);
}

/// One block a chunk: applies the formula, and leaves the sums.
template <typename Op, typename Item>
struct MeasurePairKernel {
  static constexpr const char* kName = Op::kName;

  Op op;
  ItemTable<Item> table;
  SquareSums* chunk_sums;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    Op prepared = op;
    const bool runs = prepared.prepare();
    const Chunk chunk = table.chunk_of(block.index());
    const Item item = table.items[chunk.slot];
    const auto thread_sums = [&](int thread) {
      SquareSums sums = {};
      if (!runs) return sums;
      walk_chunk<Op>(item, chunk, thread, [&](auto lanes, int64_t at) {
        sums = merge(sums, packed::measure_pair(lanes, prepared, item, at));
      });
      return sums;
    };
    reduce_pair(block, thread_sums,
                [&](const SquareSums& sums) { chunk_sums[block.index()] = sums; });
  }
};

/// One block an item: adds up its chunks.
template <typename Item>
struct SumPairsKernel {
  static constexpr const char* kName = "sum_pairs";

  ItemTable<Item> table;
  const SquareSums* chunk_sums;
  double* item_sums;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    const auto slot = static_cast<int32_t>(block.index());
    const int64_t begin = table.first_block[slot];
    const int64_t end = table.first_block[slot + 1];
    const auto thread_sums = [&](int thread) {
      SquareSums sums = {};
      for (int64_t i = begin + thread; i < end; i += kBlockThreads) {
        sums = merge(sums, chunk_sums[i]);
      }
      return sums;
    };
    reduce_pair(block, thread_sums, [&](const SquareSums& sums) {
      const int64_t index = table.items_before + slot;
      item_sums[2 * index] = sums.first;
      item_sums[2 * index + 1] = sums.second;
    });
  }
};

}  // namespace mezzo::kernels::cuda
