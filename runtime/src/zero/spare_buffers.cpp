#include "zero/spare_buffers.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/alloc_cpu.h>
#include <malloc.h>

#include <algorithm>
#include <map>

#include "env/cpu_allocator.h"
#include "env/page_pool.h"
#include "env/pool_mutex.h"

namespace mezzo::detail::zero {
namespace {

/// malloc does well with smaller ones, and the page pool takes the large ones.
constexpr size_t kSmallestSpare = size_t{32} << 10;

class SparePool {
 public:
  void* take(size_t bytes) {
    const std::lock_guard lock(env::pool_mutex());
    void* memory = nullptr;
    if (const auto found = spares_.find(bytes); found != spares_.end()) {
      memory = found->second;
      spare_bytes_ -= bytes;
      spares_.erase(found);
    } else {
      most_in_use_ = std::max(most_in_use_, in_use_ + bytes);
      free_down_to(most_in_use_ - in_use_ - bytes);
      memory = c10::alloc_cpu(bytes);
    }
    in_use_ += bytes;
    return memory;
  }

  void give_back(void* memory, size_t bytes) {
    const std::lock_guard lock(env::pool_mutex());
    in_use_ -= bytes;
    spare_bytes_ += bytes;
    spares_.emplace(bytes, memory);
  }

  void clear() {
    const std::lock_guard lock(env::pool_mutex());
    free_down_to(0);
    most_in_use_ = in_use_;
  }

 private:
  void free_down_to(size_t bytes) {
    while (spare_bytes_ > bytes) {
      // The smallest that is enough, or else the largest.
      auto spare = spares_.lower_bound(spare_bytes_ - bytes);
      if (spare == spares_.end()) --spare;
      c10::free_cpu(spare->second);
      spare_bytes_ -= spare->first;
      spares_.erase(spare);
    }
  }

  std::multimap<size_t, void*> spares_;
  size_t spare_bytes_ = 0;
  size_t in_use_ = 0;
  size_t most_in_use_ = 0;
};

SparePool& spare_pool() {
  static auto* instance = new SparePool;
  return *instance;
}

}  // namespace

at::Tensor spare_buffer(int64_t count, at::TensorOptions options) {
  const size_t bytes = count * options.dtype().itemsize();
  if (!options.device().is_cpu() || options.pinned_memory() || bytes < kSmallestSpare ||
      bytes >= env::PagePool::kSmallest) {
    return at::empty({count}, options);
  }
  const auto give_back = [bytes](void* memory) { spare_pool().give_back(memory, bytes); };
  return at::from_blob(spare_pool().take(bytes), {count}, give_back, options);
}

void release_spare_memory() {
  spare_pool().clear();
  env::cpu_pages().release_spares();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace mezzo::detail::zero
