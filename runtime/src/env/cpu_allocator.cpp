#include "env/cpu_allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>
#include <string>

#include "env/environment.h"
#include "env/pool_watcher.h"
#include "env/profiler.h"
#include "mezzo/error.h"

namespace mezzo::detail::env {
namespace {

class PooledAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = cpu_pages().take(bytes);
    if (memory == nullptr || bytes < PagePool::kGranule) count_other_memory(bytes);
    if (memory == nullptr) return c10::GetDefaultCPUAllocator()->allocate(bytes);
    c10::profiledCPUMemoryReporter().New(memory, bytes);
    return {memory, memory, free_memory, c10::Device(c10::kCPU)};
  }

  /// oneDNN frees through this deleter, so it also receives memory from LibTorch's own allocator.
  c10::DeleterFnPtr raw_deleter() const override { return free_memory; }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  static void free_memory(void* memory) {
    if (memory == nullptr) return;
    c10::profiledCPUMemoryReporter().Delete(memory);
    if (!cpu_pages().give_back(memory)) return c10::free_cpu(memory);
    static auto* watcher = new PoolWatcher(cpu_pages());
    watcher->wake();
  }

 private:
  /// For a tensor that large spares cannot serve. Many threads fill tensors faster than the watcher
  /// could follow.
  static void count_other_memory(size_t bytes) {
    thread_local size_t unchecked = 0;
    unchecked += bytes;
    if (unchecked < PagePool::kSlack) return;
    unchecked = 0;
    cpu_pages().stay_below_peak();
  }
};

/// LibTorch's own reports go to one thread's profiler, and miss what other threads free.
class ReportingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = source.load()->raw_allocate(bytes);
    if (memory != nullptr) profiler->on_allocation(c10::kCPU, memory, bytes);
    return {memory, memory, free_memory, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return free_memory; }

  void copy_data(void* target, const void* from, size_t bytes) const override {
    default_copy_data(target, from, bytes);
  }

  /// LibTorch's allocator, or the pool.
  std::atomic<c10::Allocator*> source{c10::GetDefaultCPUAllocator()};

 private:
  static void free_memory(void* memory) {
    profiler->on_free(memory);
    PooledAllocator::free_memory(memory);
  }
};

bool wants_pages_reused() {
  const std::string value(variable("MEZZO_REUSE_PAGES"));
  if (value.empty() || value == "0" || value == "1") return value != "0";
  throw Error("MEZZO_REUSE_PAGES must be 0 or 1, not '" + value + "'");
}

}  // namespace

void reuse_cpu_pages() {
  [[maybe_unused]] static const bool is_done = [] {
    if (!wants_pages_reused()) return false;
    static auto* allocator = new PooledAllocator;
    if (auto* reporting = dynamic_cast<ReportingAllocator*>(c10::GetCPUAllocator())) {
      reporting->source = allocator;
    } else if (c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) {
      c10::SetCPUAllocator(allocator);
    }
    return true;
  }();
}

void report_cpu_memory() {
  if (c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator())
    c10::SetCPUAllocator(new ReportingAllocator);
}

PagePool& cpu_pages() {
  static auto* instance = new PagePool;
  return *instance;
}

}  // namespace mezzo::detail::env
