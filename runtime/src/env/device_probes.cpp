#include "env/device_probes.h"

#include <chrono>
#include <utility>

#ifdef MEZZO_WITH_CUDA
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <cmath>
#include <type_traits>
#endif

namespace mezzo::detail::env {
namespace {

class HostClock final : public DeviceClock {
 public:
  void mark() override {
    const auto now = std::chrono::steady_clock::now();
    if (times_.empty()) first_ = now;
    times_.push_back(std::chrono::nanoseconds(now - first_).count());
  }
  bool is_hosts() const override { return true; }
  std::vector<int64_t> take_times() override { return std::exchange(times_, {}); }

 private:
  std::chrono::steady_clock::time_point first_;
  std::vector<int64_t> times_;
};

#ifdef MEZZO_WITH_CUDA
class EventClock final : public DeviceClock {
 public:
  explicit EventClock(c10::Device gpu) : gpu_(gpu) {}

  void mark() override {
    const c10::cuda::CUDAGuard on_device(gpu_);
    if (c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) {
      marks_.emplace_back();
      return;
    }
    if (spares_.empty()) {
      cudaEvent_t made = nullptr;
      C10_CUDA_CHECK(cudaEventCreate(&made));
      spares_.emplace_back(made);
    }
    marks_.push_back(std::move(spares_.back()));
    spares_.pop_back();
    C10_CUDA_CHECK(cudaEventRecord(marks_.back().get(), c10::cuda::getCurrentCUDAStream()));
  }

  bool is_hosts() const override { return false; }

  std::vector<int64_t> take_times() override {
    const c10::cuda::CUDAGuard on_device(gpu_);
    std::vector<int64_t> times;
    cudaEvent_t first = nullptr;
    for (Event& event : marks_) {
      float milliseconds = 0;
      if (event) {
        if (first == nullptr) first = event.get();
        C10_CUDA_CHECK(cudaEventSynchronize(event.get()));
        C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, first, event.get()));
        spares_.push_back(std::move(event));
      }
      times.push_back(std::llround(1e6 * milliseconds));
    }
    marks_.clear();
    return times;
  }

 private:
  struct Destroy {
    void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  };
  using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, Destroy>;

  c10::Device gpu_;
  std::vector<Event> marks_;
  std::vector<Event> spares_;
};
#endif

}  // namespace

std::unique_ptr<DeviceClock> make_clock([[maybe_unused]] c10::Device device) {
#ifdef MEZZO_WITH_CUDA
  if (device.is_cuda()) return std::make_unique<EventClock>(device);
#endif
  return std::make_unique<HostClock>();
}

void report_gpu_memory([[maybe_unused]] Profiler& listener, [[maybe_unused]] c10::Device gpu) {
#ifdef MEZZO_WITH_CUDA
  namespace allocator = c10::cuda::CUDACachingAllocator;
  // The allocator takes no listener until it has started, which any tensor makes it do.
  static_cast<void>(at::empty({0}, at::TensorOptions(gpu)));
  if (allocator::name() != "native") return;
  allocator::attachAllocatorTraceTracker([&listener](const auto& entry) {
    using Entry = std::decay_t<decltype(entry)>;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* memory = reinterpret_cast<const void*>(entry.addr_);
    if (entry.action_ == Entry::FREE_REQUESTED) listener.on_free(memory);
    if (entry.action_ != Entry::ALLOC) return;
    listener.on_allocation({c10::kCUDA, static_cast<c10::DeviceIndex>(entry.device_)}, memory,
                           static_cast<size_t>(entry.size_));
  });
#endif
}

}  // namespace mezzo::detail::env
