// How a list of tensors is packed into launches, and a launch is divided between blocks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/kernel_inline.h"

namespace mezzo::kernels::cuda {

/// The work of one block. A multiple of every pack's width, so that chunks keep their alignment.
inline constexpr int64_t kChunkElements = 16384;

inline constexpr size_t kMaxArgumentBytes = 4096;

/// What a table leaves of the kernel's arguments, for its own header and for the operation.
inline constexpr size_t kOtherArgumentBytes = 128;

inline int64_t chunks_in(int64_t count) { return (count + kChunkElements - 1) / kChunkElements; }

struct Chunk {
  int32_t slot;
  int64_t begin;
  int64_t end;
};

/// The items of one launch. It travels in the kernel's arguments, so nothing is copied beforehand.
template <typename Item>
struct ItemTable {
  static constexpr size_t kCapacity =
      (kMaxArgumentBytes - kOtherArgumentBytes) / (sizeof(Item) + sizeof(int64_t));

  int32_t size = 0;
  int32_t items_before = 0;  ///< In earlier launches of the same list.
  /// Slot `i` has the blocks from `first_block[i]` up to `first_block[i + 1]`: none if it is empty.
  int64_t first_block[kCapacity + 1] = {};
  Item items[kCapacity];

  int64_t block_count() const { return first_block[size]; }

  MEZZO_KERNEL_INLINE Chunk chunk_of(int64_t block) const {
    // The last slot that starts at or before the block, which passes over the empty ones.
    int32_t slot = 0;
    for (int32_t beyond = size; beyond - slot > 1;) {
      const int32_t middle = (slot + beyond) / 2;
      if (first_block[middle] <= block) {
        slot = middle;
      } else {
        beyond = middle;
      }
    }
    const int64_t begin = (block - first_block[slot]) * kChunkElements;
    const int64_t count = items[slot].count;
    return {slot, begin, count - begin < kChunkElements ? count : begin + kChunkElements};
  }
};

/// Calls `visit(table)` for as many tables as the items fill, in order.
template <typename Item, typename Visit>
void visit_tables(const std::vector<Item>& items, const Visit& visit) {
  ItemTable<Item> table;
  for (size_t first = 0; first < items.size(); first += ItemTable<Item>::kCapacity) {
    table.items_before = static_cast<int32_t>(first);
    table.size = static_cast<int32_t>(std::min(items.size() - first, ItemTable<Item>::kCapacity));
    for (int32_t slot = 0; slot < table.size; ++slot) {
      table.items[slot] = items[first + slot];
      table.first_block[slot + 1] = table.first_block[slot] + chunks_in(table.items[slot].count);
    }
    visit(table);
  }
}

}  // namespace mezzo::kernels::cuda
