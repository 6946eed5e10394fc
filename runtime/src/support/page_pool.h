// malloc gives a large tensor's pages back to the system, which then zeroes them again for the next
// one. On a CPU that can take a third of a step.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <unordered_map>

namespace mezzo::detail {

/// Keeps the pages of freed blocks, and remaps them into later ones of any size. So it never holds
/// more than was once in use, which a pool of whole blocks would.
class PagePool {
 public:
  /// A huge page. The kernel moves one by a single entry of its tables.
  static constexpr size_t kGranule = size_t{2} << 20;

  PagePool() = default;
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool() { release_spares(); }

  /// Null if the block is smaller than a granule, or cannot be had.
  void* take(size_t bytes);
  /// Returns false for memory that is not from take().
  bool give_back(void* memory);
  void release_spares();
  size_t spare_bytes() const;

 private:
  bool fill_from_spares(char* block, size_t bytes);
  void unmap_spares();

  mutable std::mutex mutex_;
  std::unordered_map<void*, size_t> in_use_;
  size_t bytes_in_use_ = 0;
  std::multimap<size_t, char*> spares_;
};

}  // namespace mezzo::detail
