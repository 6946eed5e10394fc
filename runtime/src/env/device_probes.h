// How a profiler reads a device's time, and a GPU's memory.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "env/profiler.h"

namespace mezzo::detail::env {

class DeviceClock {
 public:
  virtual ~DeviceClock() = default;

  /// Notes when the device reaches this point of the calling thread's work. It does not wait.
  virtual void mark() = 0;
  /// Whether a mark is cheap, and safe inside an allocator.
  virtual bool is_hosts() const = 0;
  /// Waits for the marks, forgets them, and returns the nanoseconds from the first to each. A GPU
  /// gives 0 for a mark that was made while its stream captured a graph.
  virtual std::vector<int64_t> take_times() = 0;
};

/// For a GPU, it records events on the current stream.
std::unique_ptr<DeviceClock> make_clock(c10::Device device);

/// From now on, LibTorch's caching allocator reports each block on any GPU to `listener`. This
/// starts CUDA. It does nothing in a runtime without CUDA, or under another allocator.
void report_gpu_memory(Profiler& listener, c10::Device gpu);

}  // namespace mezzo::detail::env
