// Values in a transport's own memory: the host's, or with `on_gpu` the current GPU's.
#pragma once

#ifdef MEZZO_WITH_CUDA
#include <cuda_runtime.h>
#endif

#include <vector>

#include "scenario.h"

namespace mezzo::test {

/// Makes a GPU current, and returns its index. Ranks take turns if there are too few.
inline int select_gpu([[maybe_unused]] const transport::Place& place) {
#ifdef MEZZO_WITH_CUDA
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0) {
    cudaSetDevice(place.gpu_among(count));
    return place.gpu_among(count);
  }
#endif
  return 0;
}

template <class Value>
class Buffer {
 public:
  Buffer(std::vector<Value> values, [[maybe_unused]] bool on_gpu) : host_(std::move(values)) {
#ifdef MEZZO_WITH_CUDA
    if (!on_gpu || host_.empty()) return;
    expect(cudaMalloc(&device_, bytes()) == cudaSuccess, "cudaMalloc");
    cudaMemcpy(device_, host_.data(), bytes(), cudaMemcpyHostToDevice);
#endif
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  void* data() { return device_ != nullptr ? device_ : host_.data(); }

  /// Waits for the default stream, and gives up the GPU's copy.
  const std::vector<Value>& finish() {
#ifdef MEZZO_WITH_CUDA
    if (device_ != nullptr) {
      cudaMemcpy(host_.data(), device_, bytes(), cudaMemcpyDeviceToHost);
      cudaFree(device_);
      device_ = nullptr;
    }
#endif
    return host_;
  }

 private:
  size_t bytes() const { return host_.size() * sizeof(Value); }

  std::vector<Value> host_;
  void* device_ = nullptr;
};

}  // namespace mezzo::test
