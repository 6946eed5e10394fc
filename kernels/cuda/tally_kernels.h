// The later stages of a reduction. They use no atomics, so every run gives the same result.
#pragma once

#include <cstdint>

#include "common/tally.h"
#include "cuda/block.h"
#include "cuda/item_table.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels::cuda {

/// Adds up the chunks of the item in the block's slot, and has one thread `finish(sum)`.
template <typename Block, typename Finish>
MEZZO_KERNEL_INLINE void sum_chunks(Block block, const ItemTable<GradientItem>& table,
                                    const double* chunk_sums, const Finish& finish) {
  const int64_t begin = table.first_block[block.index()];
  const int64_t end = table.first_block[block.index() + 1];
  const auto thread_sum = [&](int thread) {
    double sum = 0;
    for (int64_t i = begin + thread; i < end; i += kBlockThreads) sum += chunk_sums[i];
    return sum;
  };
  reduce_sum(block, thread_sum, finish);
}

/// One block an item: stores its sum.
struct SumItemsKernel {
  static constexpr const char* kName = "sum_items";

  ItemTable<GradientItem> table;
  const double* chunk_sums;
  double* item_sums;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    sum_chunks(block, table, chunk_sums,
               [&](double sum) { item_sums[table.items_before + block.index()] = sum; });
  }
};

/// One block an item: tallies its sum and updates its mark.
struct CloseItemsKernel {
  static constexpr const char* kName = "close_items";

  ItemTable<GradientItem> table;
  const double* chunk_sums;
  Tally* item_tallies;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    const auto slot = static_cast<int32_t>(block.index());
    sum_chunks(block, table, chunk_sums, [&](double sum) {
      const int32_t index = table.items_before + slot;
      item_tallies[index] = close_item(table.items[slot], index, sum);
    });
  }
};

/// One block in all.
struct SummarizeKernel {
  static constexpr const char* kName = "summarize";

  const Tally* item_tallies;
  int64_t item_count;
  double max_norm;
  GradientSummary* summary;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    const auto thread_tally = [&](int thread) {
      Tally tally = empty_tally();
      for (int64_t i = thread; i < item_count; i += kBlockThreads) {
        tally = merge(tally, item_tallies[i]);
      }
      return tally;
    };
    reduce(
        block, thread_tally, [](const Tally& a, const Tally& b) { return merge(a, b); },
        [&](const Tally& tally) { *summary = summarize(tally, max_norm); });
  }
};

}  // namespace mezzo::kernels::cuda
