// A pool for host buffers. Gathered weights, buckets and gradient shards come and go in the same
// sizes at every step. malloc would fault in their pages each time, or let autograd's small nodes
// fragment the holes that they leave. A GPU's allocator caches its blocks anyway.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "env/pool_mutex.h"

namespace mezzo::detail::zero {

class Context;

class SparePool : public std::enable_shared_from_this<SparePool> {
 public:
  SparePool() = default;
  SparePool(const SparePool&) = delete;
  SparePool& operator=(const SparePool&) = delete;
  ~SparePool() { free_down_to(0); }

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

/// A flat, uninitialized tensor. The pool never holds more than the peak that was in use at once.
at::Tensor spare_buffer(Context& context, int64_t count, at::TensorOptions options);

/// Returns to the system the pool's idle buffers, and the holes that full tensors left in the heap.
void release_spare_memory(Context& context);

}  // namespace mezzo::detail::zero
