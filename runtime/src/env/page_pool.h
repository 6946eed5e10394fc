// malloc gives a large tensor's pages back to the system, which then zeroes them again for the next
// one. On a CPU that can take a third of a step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>

namespace mezzo::detail::env {

/// Keeps the pages of freed blocks, and remaps them into later ones of any size. So it holds little
/// more than the peak in use, unlike a pool of whole blocks. A block is a number of granules, which
/// may be none, and then a tail of small pages.
class PagePool {
 public:
  /// The size of a huge page, which the kernel moves by changing one page-table entry.
  static constexpr size_t kGranule = size_t{2} << 20;
  /// The smallest pooled block. In malloc's heap, a gradient of that size would leave a hole for
  /// each layer of a sharded model.
  static constexpr size_t kSmallest = size_t{512} << 10;
  /// How far spares may raise the process's peak. malloc's heap moves by about this much in a step.
  static constexpr size_t kSlack = size_t{8} << 20;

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

  /// Releases the spares that make the process larger than it has ever had to be without them.
  void stay_below_peak();
  /// Releases as much as has been spare all the time since the last call.
  void release_unneeded();
  /// How many blocks have been taken.
  size_t takes() const;

 private:
  using Spares = std::multimap<size_t, char*>;

  /// Both move spare pages into a new block. If that fails, they unmap the block.
  bool fill_granules(char* block, size_t bytes);
  bool fill_tail(char* block, size_t bytes);
  /// The spare below kGranule that is nearest in size, or the end if fresh pages are better.
  Spares::iterator spare_for_tail(size_t tail);
  void add_spare(size_t bytes, char* block);
  std::pair<size_t, char*> remove_spare(Spares::iterator spare);
  void unmap_spares(size_t bytes = SIZE_MAX);
  void unmap_spares_above_peak();

  std::unordered_map<void*, size_t> in_use_;
  size_t bytes_in_use_ = 0;
  Spares spares_;
  size_t spare_bytes_ = 0;
  size_t least_spare_bytes_ = 0;
  /// In bytes, like the others.
  size_t tails_in_use_ = 0, most_tails_in_use_ = 0, spare_tails_ = 0;
  size_t takes_ = 0;
  /// The most that the process has had in RAM besides the spares.
  size_t peak_needed_ = 0;
  /// Whether new pages were mapped since the peak was last measured.
  bool has_grown_ = false;
};

}  // namespace mezzo::detail::env
