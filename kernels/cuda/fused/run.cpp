#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

#include "cuda/fused/arguments.h"
#include "cuda/fused/background.h"
#include "cuda/fused/disk_cache.h"
#include "cuda/fused/driver.h"
#include "cuda/fused/kernel_table.h"
#include "cuda/fused/nvrtc_compiler.h"
#include "cuda/fused/plan.h"
#include "mezzo/kernels/fused_cuda.h"

namespace mezzo::kernels::fused {
namespace gpu {
namespace {

constexpr uint64_t kCacheBytes = uint64_t{128} << 20;

using Functions = std::array<void*, kMaxKernels>;

/// Never destroyed: at exit the driver may be gone, and other threads may still launch.
KernelTable& kernel_table() {
  static auto* const table =
      new KernelTable([cache = DiskCache(DiskCache::default_folder(), kCacheBytes)](
                          const std::string& source, int architecture) {
        return compile_with_nvrtc(source, architecture, cache);
      });
  return *table;
}

// On the launching thread, as CUDA loads any kernel, so that the background never calls the driver.
bool try_load(Module& module, int count, const Device& device, Functions& functions) {
  try {
    std::unique_lock lock(module.loading);
    if (module.kernels.empty()) module.kernels = load_kernels(module.image, count, device);
    lock.unlock();
    for (int i = 0; i < count; ++i) functions[i] = function_of(module.kernels[i], device);
    return true;
  } catch (const std::runtime_error& error) {
    kernel_table().give_up(module, error.what());
    return false;
  }
}

}  // namespace
}  // namespace gpu

bool try_run_on_cuda(const Program& program, CUstream_st* stream,
                     const ScratchAllocator& allocate_scratch, bool waits) {
  if (gpu::is_forked_child()) return false;
  const gpu::Device device = gpu::current_device();
  const gpu::Plan plan = gpu::make_plan(program, {device.multiprocessors});
  if (*std::max_element(plan.blocks.begin(), plan.blocks.begin() + plan.kernels) > INT32_MAX) {
    return false;
  }
  gpu::Module* module = gpu::kernel_table().find(plan.structure, device.architecture, waits);
  gpu::Functions functions;
  if (module == nullptr || !gpu::try_load(*module, plan.kernels, device, functions)) return false;

  const std::shared_ptr<void> scratch =
      plan.scratch_bytes() > 0 ? allocate_scratch(plan.scratch_bytes()) : nullptr;
  gpu::Arguments arguments;
  gpu::pack_arguments(plan, scratch.get(), arguments);
  for (int i = 0; i < plan.kernels && plan.blocks[i] > 0; ++i) {
    gpu::launch(functions[i], plan.blocks[i], plan.structure.threads(), arguments, stream);
  }
  return true;
}

}  // namespace mezzo::kernels::fused
