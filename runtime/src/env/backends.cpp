#include "env/backends.h"

#include <c10/core/CPUAllocator.h>

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include "env/threads.h"
#include "mezzo/kernels/cpu.h"
#include "mezzo/kernels/fused_cpu.h"
#include "torch_compat/proxy.h"

#ifdef MEZZO_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAStream.h>

#include "mezzo/kernels/cuda.h"
#include "mezzo/kernels/fused_cuda.h"
#endif

namespace mezzo::detail::env {
namespace {

#ifdef MEZZO_WITH_CUDA
std::shared_ptr<void> allocate_scratch(size_t bytes) {
  return {c10::cuda::CUDACachingAllocator::raw_alloc(bytes),
          c10::cuda::CUDACachingAllocator::raw_delete};
}
#endif

std::unique_ptr<kernels::Backend> make_backend(c10::Device device) {
  TORCH_INTERNAL_ASSERT(has_kernels(device));
#ifdef MEZZO_WITH_CUDA
  if (device.is_cuda()) {
    return kernels::make_cuda_backend(c10::cuda::getCurrentCUDAStream().stream(), allocate_scratch);
  }
#endif
  return kernels::make_cpu_backend(share_between_threads);
}

}  // namespace

void share_between_threads(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  at::parallel_for(0, count, /*grain_size=*/1, body);
}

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

bool try_run(const kernels::fused::Program& program, [[maybe_unused]] c10::Device device) {
#ifdef MEZZO_WITH_CUDA
  if (device.is_cuda()) {
    const c10::DeviceGuard on_device(device);
    // Unfused ops round differently, so a run that must repeat cannot race the compiler.
    return kernels::fused::try_run_on_cuda(program, c10::cuda::getCurrentCUDAStream().stream(),
                                           allocate_scratch,
                                           /*waits=*/at::globalContext().deterministicAlgorithms());
  }
#endif
  kernels::fused::run_on_cpu(program, share_between_threads);
  return true;
}

KernelEvent::KernelEvent(const char* name, int64_t bytes) {
  if (!event_.isActive()) return;
  const c10::IValue input(bytes);
  event_.before(name, c10::ArrayRef<const c10::IValue>(&input, 1));
}

Kernels::Kernels(c10::Device device) : device_guard_(device), backend_(make_backend(device)) {}

}  // namespace mezzo::detail::env
