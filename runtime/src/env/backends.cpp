#include "env/backends.h"

#include <c10/core/CPUAllocator.h>

#include <ATen/Parallel.h>

#include "mezzo/kernels/cpu.h"
#include "torch_compat/proxy.h"

#ifdef MEZZO_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAStream.h>

#include "mezzo/kernels/cuda.h"
#endif

namespace mezzo::detail::env {
namespace {

std::unique_ptr<kernels::Backend> make_backend(c10::Device device) {
  TORCH_INTERNAL_ASSERT(has_kernels(device));
#ifdef MEZZO_WITH_CUDA
  if (device.is_cuda()) {
    return kernels::make_cuda_backend(c10::cuda::getCurrentCUDAStream().stream(), [](size_t bytes) {
      return std::shared_ptr<void>(c10::cuda::CUDACachingAllocator::raw_alloc(bytes),
                                   c10::cuda::CUDACachingAllocator::raw_delete);
    });
  }
#endif
  return kernels::make_cpu_backend(
      [](int64_t count, const auto& body) { at::parallel_for(0, count, /*grain_size=*/1, body); });
}

}  // namespace

bool has_kernels(c10::Device device) {
#ifdef MEZZO_WITH_CUDA
  if (device.is_cuda()) return true;
#endif
  return device.is_cpu();
}

bool is_flat_fp32(const at::Tensor& tensor, c10::Device device) {
  return tensor.defined() && tensor.scalar_type() == c10::kFloat && tensor.device() == device &&
         tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_neg() &&
         !tensor._is_zerotensor() && !compat::is_proxy(tensor) &&
         tensor.is_non_overlapping_and_dense();
}

bool is_librarys_memory(const c10::Storage& storage) {
  if (!storage.device().is_cpu()) return storage.resizable();
  // The storages that torch::load makes are not resizable.
  const c10::DeleterFnPtr deleter = storage.data_ptr().get_deleter();
  return deleter == c10::GetCPUAllocator()->raw_deleter() ||
         deleter == c10::GetDefaultCPUAllocator()->raw_deleter();
}

bool is_capturing_graph([[maybe_unused]] c10::Device device) {
#ifdef MEZZO_WITH_CUDA
  if (device.is_cuda()) {
    const c10::DeviceGuard on_device(device);
    return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
  }
#endif
  return false;
}

Kernels::Kernels(c10::Device device) : device_guard_(device), backend_(make_backend(device)) {}

}  // namespace mezzo::detail::env
