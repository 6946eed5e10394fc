// malloc gives a large tensor's pages back to the system, which then zeroes them again for the next
// one. On a CPU that can take a third of a step.
#pragma once

#include <cstddef>
#include <map>
#include <unordered_map>

namespace mezzo::detail::env {

/// Keeps the pages of freed blocks, and remaps them into later ones of any size. So it holds little
/// more than the peak in use, unlike a pool of whole blocks.
class PagePool {
 public:
  /// The size of a huge page, which the kernel moves by changing one page-table entry.
  static constexpr size_t kGranule = size_t{2} << 20;
  /// The smallest pooled block. Below kGranule, a block is reused only at its exact size. In
  /// malloc's heap, a gradient of that size would leave a hole for each layer of a sharded model.
  static constexpr size_t kSmallest = size_t{512} << 10;

  PagePool() = default;
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool() { release_spares(); }

  /// Allocates a block. Null if `bytes` is below kSmallest, or the pool cannot supply it.
  void* take(size_t bytes);
  /// Returns false for memory that is not from take().
  bool give_back(void* memory);
  void release_spares();
  size_t spare_bytes() const;

 private:
  bool fill_from_spares(char* block, size_t bytes);
  void make_room_for_small(size_t bytes);
  void unmap_spares();

  std::unordered_map<void*, size_t> in_use_;
  size_t bytes_in_use_ = 0;
  std::multimap<size_t, char*> spares_;
};

}  // namespace mezzo::detail::env
