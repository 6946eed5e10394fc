#include "env/hardware.h"

#include <torch/cuda.h>

#ifdef MEZZO_WITH_CUDA
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace mezzo::detail::env {
namespace {

Processor detect_cpu() {
  Processor cpu{"this CPU"};
#if defined(__x86_64__)
  // LibTorch multiplies 16-bit matrices through oneDNN, which needs AVX-512 for both types.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__builtin_cpu_supports("avx512bw") && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0) {
    constexpr unsigned kAvx512Fp16 = 1U << 23;
    cpu.has_fp16 = (edx & kAvx512Fp16) != 0;
    cpu.has_bf16 = __builtin_cpu_supports("avx512bf16");
  }
#elif defined(__aarch64__) && defined(__linux__)
  cpu.has_fp16 = (getauxval(AT_HWCAP) & HWCAP_ASIMDHP) != 0;
  cpu.has_bf16 = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#endif
  return cpu;
}

std::optional<Processor> detect_gpu() {
  if (!torch::cuda::is_available()) return std::nullopt;
#ifdef MEZZO_WITH_CUDA
  // LibTorch may be built with another CUDA, whose cudaDeviceProp agrees only in its first members.
  const auto attribute = [](cudaDeviceAttr which) {
    int value = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, c10::cuda::current_device()));
    return value;
  };
  const int major = attribute(cudaDevAttrComputeCapabilityMajor);
  return Processor{at::cuda::getCurrentDeviceProperties()->name, /*has_fp16=*/major >= 6,
                   /*has_bf16=*/major >= 8, attribute(cudaDevAttrMultiProcessorCount)};
#else
  return Processor{"a GPU that this build of mezzo has no kernels for", /*has_fp16=*/true};
#endif
}

}  // namespace

Hardware detect_hardware() { return {detect_cpu(), detect_gpu()}; }

}  // namespace mezzo::detail::env
