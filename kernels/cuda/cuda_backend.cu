// Binds the kernels to a real GPU. The other files in this folder also compile for the host.
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

#include "common/row_sums.h"
#include "cuda/block.h"
#include "cuda/executor.h"
#include "mezzo/kernels/cuda.h"

namespace mezzo::kernels {
namespace cuda {
namespace {

/// Applies `shuffle` to each float of a value.
template <typename Value, typename Shuffle>
MEZZO_KERNEL_INLINE Value shuffled(Value value, const Shuffle& shuffle) {
  static_assert(sizeof(Value) % sizeof(float) == 0);
  float parts[sizeof(Value) / sizeof(float)];
  memcpy(parts, &value, sizeof(value));
  for (float& part : parts) part = shuffle(part);
  memcpy(&value, parts, sizeof(value));
  return value;
}

struct GpuWarp {
  static constexpr int kThreads = kWarpThreads;
  static constexpr unsigned kEveryThread = 0xffffffff;

  MEZZO_KERNEL_INLINE int index() const { return static_cast<int>(threadIdx.x / kThreads); }

  template <typename Phase>
  MEZZO_KERNEL_INLINE void each_thread(const Phase& phase) const {
    phase(static_cast<int>(threadIdx.x % kThreads));
  }

  template <typename Gather>
  MEZZO_KERNEL_INLINE auto merge_all(const Gather& gather) const {
    auto value = gather(static_cast<int>(threadIdx.x % kThreads));
    for (int half = kThreads / 2; half > 0; half /= 2) {
      const auto from_above = [&](float part) {
        return __shfl_down_sync(kEveryThread, part, half);
      };
      value = merge(value, shuffled(value, from_above));
    }
    return shuffled(value, [](float part) { return __shfl_sync(kEveryThread, part, 0); });
  }
};

struct GpuBlock {
  MEZZO_KERNEL_INLINE int64_t index() const { return blockIdx.x; }

  template <typename Phase>
  MEZZO_KERNEL_INLINE void each_thread(const Phase& phase) const {
    phase(static_cast<int>(threadIdx.x));
    __syncthreads();
  }

  template <typename Phase>
  MEZZO_KERNEL_INLINE void each_warp(const Phase& phase) const {
    phase(GpuWarp{});
    __syncthreads();
  }

  template <typename Value>
  MEZZO_KERNEL_INLINE Value* shared() const {
    __shared__ Value values[kBlockThreads];
    return values;
  }
};

template <typename Kernel>
__global__ void run(const Kernel kernel) {
  kernel(GpuBlock{});
}

struct Gpu {
  cudaStream_t stream;

  template <typename Kernel>
  const char* launch(const Kernel& kernel, int32_t blocks) const {
    void* arguments[] = {const_cast<Kernel*>(&kernel)};
    // CUDA 12.4 takes a kernel only as an untyped pointer.
    const auto* function = reinterpret_cast<const void*>(&run<Kernel>);
    const cudaError_t status =
        cudaLaunchKernel(function, dim3(blocks), dim3(kBlockThreads), arguments, 0, stream);
    if (status == cudaSuccess) return nullptr;
    cudaGetLastError();  // Or LibTorch would report it again, against its own next kernel.
    return cudaGetErrorString(status);
  }
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(CUstream_st* stream, ScratchAllocator allocate_scratch) {
  return cuda::make_backend_on(cuda::Gpu{stream}, std::move(allocate_scratch));
}

}  // namespace mezzo::kernels
