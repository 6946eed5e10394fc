#include "env/page_pool.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "env/pool_mutex.h"
#include "env/resident_memory.h"

namespace mezzo::detail::env {
namespace {

constexpr size_t kGranule = PagePool::kGranule;
/// Each granule or small block may be a mapping of its own, and Linux allows a process 65,530.
constexpr size_t kMostMappings = 16384;
constexpr size_t kMostBytes = kMostMappings * kGranule;
/// Lets tails of several sizes take turns without taking each other's pages.
constexpr size_t kTailSlack = PagePool::kSlack / 2;

size_t rounded_up(size_t count, size_t unit) { return (count + unit - 1) / unit * unit; }

void unmap_range(char* begin, char* end) {
  if (begin < end) munmap(begin, end - begin);
}

char* map_aligned(size_t bytes) {
  void* mapped =
      mmap(nullptr, bytes + kGranule, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* first = static_cast<char*>(mapped);
  const auto address = reinterpret_cast<uintptr_t>(first);
  char* block = first + (rounded_up(address, kGranule) - address);
  unmap_range(first, block);
  unmap_range(block + bytes, first + bytes + kGranule);
  madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

// MPI libraries hook mremap to learn which pages have moved, and UCX before 1.15 drops its target.
// So the hook gets a call that changes nothing, and the kernel gets the move.
bool move_pages(char* from, size_t bytes, char* to, size_t room) {
  mremap(from, bytes, bytes, 0);
  return syscall(SYS_mremap, from, bytes, room, long{MREMAP_MAYMOVE | MREMAP_FIXED}, to) != -1;
}

}  // namespace

void* PagePool::take(size_t bytes) {
  if (bytes < kSmallest || bytes > kMostBytes) return nullptr;
  bytes = rounded_up(bytes, getpagesize());
  const std::lock_guard lock(pool_mutex());
  if (bytes_in_use_ + bytes > kMostBytes || in_use_.size() == kMostMappings) return nullptr;
  char* block = nullptr;
  if (const auto same = spares_.find(bytes); same != spares_.end()) {
    block = remove_spare(same).second;
  } else {
    block = map_aligned(bytes);
    if (block == nullptr || !fill_granules(block, bytes) || !fill_tail(block, bytes)) {
      unmap_spares();  // Leave the memory to the allocator that is tried next.
      return nullptr;
    }
  }
  in_use_.emplace(block, bytes);
  ++takes_;
  least_spare_bytes_ = std::min(least_spare_bytes_, spare_bytes_);
  bytes_in_use_ += bytes;
  tails_in_use_ += bytes % kGranule;
  most_tails_in_use_ = std::max(most_tails_in_use_, tails_in_use_);
  return block;
}

bool PagePool::fill_granules(char* block, size_t bytes) {
  size_t missing = bytes / kGranule * kGranule;
  while (missing > 0 && spares_.lower_bound(kGranule) != spares_.end()) {
    // Take the smallest spare that is enough, or else the largest.
    auto chosen = spares_.lower_bound(missing);
    if (chosen == spares_.end()) --chosen;
    const auto [size, spare] = remove_spare(chosen);
    size_t left = size / kGranule * kGranule;
    if (left < size) add_spare(size - left, spare + left);
    // Move one granule at a time, since a call cannot span mappings.
    for (; missing > 0 && left > 0; missing -= kGranule, left -= kGranule) {
      if (!move_pages(spare + left - kGranule, kGranule, block + missing - kGranule, kGranule)) {
        // The target may be unmapped by now, and reused by another thread, so it is left alone.
        unmap_range(block, block + missing - kGranule);
        unmap_range(block + missing, block + bytes);
        add_spare(left, spare);
        return false;
      }
    }
    if (left > 0) add_spare(left, spare);
  }
  has_grown_ |= missing > 0;
  return true;
}

// A tail has no huge page, so fresh pages for it cost more than for many granules.
bool PagePool::fill_tail(char* block, size_t bytes) {
  const size_t tail = bytes % kGranule;
  if (tail == 0) return true;
  const auto chosen = spare_for_tail(tail);
  has_grown_ |= chosen == spares_.end() || chosen->first < tail;
  if (chosen == spares_.end()) return true;
  const auto [size, spare] = remove_spare(chosen);
  const size_t moved = std::min(size, tail);
  unmap_range(spare + moved, spare + size);
  if (move_pages(spare, moved, block + bytes - tail, tail)) return true;
  unmap_range(block, block + bytes - tail);
  add_spare(moved, spare);
  return false;
}

PagePool::Spares::iterator PagePool::spare_for_tail(size_t tail) {
  const auto above = spares_.lower_bound(tail);
  const bool has_above = above != spares_.end() && above->first < kGranule;
  if (has_above && above->first == tail) return above;
  // While there is room, each size gets pages of its own, and so finds them again.
  if (tails_in_use_ + spare_tails_ + tail <= most_tails_in_use_ + kTailSlack) return spares_.end();
  if (above == spares_.begin()) return has_above ? above : spares_.end();
  const auto below = std::prev(above);
  return has_above && above->first - tail <= tail - below->first ? above : below;
}

bool PagePool::give_back(void* memory) {
  if (reinterpret_cast<uintptr_t>(memory) % kGranule != 0) return false;
  const std::lock_guard lock(pool_mutex());
  const auto taken = in_use_.extract(memory);
  if (!taken) return false;
  bytes_in_use_ -= taken.mapped();
  tails_in_use_ -= taken.mapped() % kGranule;
  // The need is highest just before something is freed.
  if (has_grown_) unmap_spares_above_peak();
  add_spare(taken.mapped(), static_cast<char*>(memory));
  return true;
}

void PagePool::release_spares() {
  const std::lock_guard lock(pool_mutex());
  unmap_spares();
}

void PagePool::stay_below_peak() {
  const std::lock_guard lock(pool_mutex());
  if (spare_bytes_ > 0) unmap_spares_above_peak();
}

void PagePool::release_unneeded() {
  const std::lock_guard lock(pool_mutex());
  unmap_spares(least_spare_bytes_);
  least_spare_bytes_ = spare_bytes_;
}

size_t PagePool::spare_bytes() const {
  const std::lock_guard lock(pool_mutex());
  return spare_bytes_;
}

size_t PagePool::takes() const {
  const std::lock_guard lock(pool_mutex());
  return takes_;
}

void PagePool::add_spare(size_t bytes, char* block) {
  spares_.emplace(bytes, block);
  spare_bytes_ += bytes;
  spare_tails_ += bytes % kGranule;
}

std::pair<size_t, char*> PagePool::remove_spare(Spares::iterator spare) {
  const std::pair<size_t, char*> removed = *spare;
  spares_.erase(spare);
  spare_bytes_ -= removed.first;
  spare_tails_ -= removed.first % kGranule;
  return removed;
}

// The largest go first, since huge pages are the cheapest to get again.
void PagePool::unmap_spares(size_t bytes) {
  while (bytes > 0 && !spares_.empty()) {
    const auto [size, spare] = remove_spare(std::prev(spares_.end()));
    const size_t kept = size > bytes ? (size - bytes) / kGranule * kGranule : 0;
    unmap_range(spare + kept, spare + size);
    if (kept > 0) add_spare(kept, spare);
    bytes -= std::min(bytes, size - kept);
  }
  least_spare_bytes_ = std::min(least_spare_bytes_, spare_bytes_);
}

void PagePool::unmap_spares_above_peak() {
  has_grown_ = false;
  const size_t resident = resident_bytes();
  peak_needed_ = std::max(peak_needed_, resident - std::min(resident, spare_bytes_));
  if (resident > peak_needed_ + kSlack) unmap_spares(resident - peak_needed_);
}

}  // namespace mezzo::detail::env
