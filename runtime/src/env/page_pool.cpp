#include "env/page_pool.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "env/pool_mutex.h"

namespace mezzo::detail::env {
namespace {

constexpr size_t kGranule = PagePool::kGranule;
/// Each granule or small block may be a mapping of its own, and Linux allows a process 65,530.
constexpr size_t kMostMappings = 16384;
constexpr size_t kMostBytes = kMostMappings * kGranule;
/// Lets small blocks of several sizes take turns without evicting each other.
constexpr size_t kSmallSparesKept = 32;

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
bool move_granule(char* from, char* to) {
  mremap(from, kGranule, kGranule, 0);
  return syscall(SYS_mremap, from, kGranule, kGranule, long{MREMAP_MAYMOVE | MREMAP_FIXED}, to) !=
         -1;
}

}  // namespace

void* PagePool::take(size_t bytes) {
  if (bytes < kSmallest || bytes > kMostBytes) return nullptr;
  bytes = rounded_up(bytes, getpagesize());
  const std::lock_guard lock(pool_mutex());
  if (bytes_in_use_ + bytes > kMostBytes || in_use_.size() == kMostMappings) return nullptr;
  char* block = nullptr;
  if (const auto same = spares_.find(bytes); same != spares_.end()) {
    block = spares_.extract(same).mapped();
  } else {
    if (bytes < kGranule) make_room_for_small(bytes);
    block = map_aligned(bytes);
    if (block == nullptr || !fill_from_spares(block, bytes)) {
      unmap_spares();  // Leave the memory to the allocator that is tried next.
      return nullptr;
    }
  }
  in_use_.emplace(block, bytes);
  bytes_in_use_ += bytes;
  return block;
}

bool PagePool::fill_from_spares(char* block, size_t bytes) {
  size_t missing = bytes / kGranule * kGranule;
  while (missing > 0 && !spares_.empty()) {
    // Take the smallest spare that is enough, or else the largest.
    auto chosen = spares_.lower_bound(missing);
    if (chosen == spares_.end()) --chosen;
    const auto [size, spare] = *chosen;
    spares_.erase(chosen);
    size_t left = size / kGranule * kGranule;
    unmap_range(spare + left, spare + size);
    // Move one granule at a time, since a call cannot span mappings.
    for (; missing > 0 && left > 0; missing -= kGranule, left -= kGranule) {
      if (!move_granule(spare + left - kGranule, block + missing - kGranule)) {
        // The target may be unmapped by now, and reused by another thread, so it is left alone.
        unmap_range(block, block + missing - kGranule);
        unmap_range(block + missing, block + bytes);
        spares_.emplace(left, spare);
        return false;
      }
    }
    if (left > 0) spares_.emplace(left, spare);
  }
  return true;
}

void PagePool::make_room_for_small(size_t bytes) {
  auto count = static_cast<size_t>(std::distance(spares_.begin(), spares_.lower_bound(kGranule)));
  for (size_t freed = 0; freed < bytes && count > kSmallSparesKept; --count) {
    const auto spare = spares_.extract(spares_.begin());
    unmap_range(spare.mapped(), spare.mapped() + spare.key());
    freed += spare.key();
  }
}

bool PagePool::give_back(void* memory) {
  if (reinterpret_cast<uintptr_t>(memory) % kGranule != 0) return false;
  const std::lock_guard lock(pool_mutex());
  const auto taken = in_use_.extract(memory);
  if (!taken) return false;
  bytes_in_use_ -= taken.mapped();
  spares_.emplace(taken.mapped(), static_cast<char*>(memory));
  return true;
}

void PagePool::release_spares() {
  const std::lock_guard lock(pool_mutex());
  unmap_spares();
}

void PagePool::unmap_spares() {
  for (const auto& [size, spare] : spares_) unmap_range(spare, spare + size);
  spares_.clear();
}

size_t PagePool::spare_bytes() const {
  const std::lock_guard lock(pool_mutex());
  size_t sum = 0;
  for (const auto& [size, spare] : spares_) sum += size;
  return sum;
}

}  // namespace mezzo::detail::env
