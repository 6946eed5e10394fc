#include "torch_compat/gpu_memory.h"

#include "torch_compat/version.h"

#if MEZZO_TORCH_SINCE(2, 9)
#include <ATen/DeviceAccelerator.h>
#elif defined(MEZZO_WITH_CUDA)
#include <c10/cuda/CUDACachingAllocator.h>
#endif

namespace mezzo::detail::compat {

int64_t peak_gpu_bytes([[maybe_unused]] c10::Device gpu) {
#if MEZZO_TORCH_SINCE(2, 9)
  return at::accelerator::getDeviceStats(gpu.index()).allocated_bytes[0].peak;
#elif defined(MEZZO_WITH_CUDA)
  return c10::cuda::CUDACachingAllocator::getDeviceStats(gpu.index()).allocated_bytes[0].peak;
#else
  return 0;
#endif
}

void reset_peak_gpu_bytes([[maybe_unused]] c10::Device gpu) {
#if MEZZO_TORCH_SINCE(2, 9)
  at::accelerator::resetPeakStats(gpu.index());
#elif defined(MEZZO_WITH_CUDA)
  c10::cuda::CUDACachingAllocator::resetPeakStats(gpu.index());
#endif
}

}  // namespace mezzo::detail::compat
