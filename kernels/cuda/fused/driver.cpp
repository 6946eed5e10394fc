#include "cuda/fused/driver.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <stdexcept>

#include "cuda/fused/source.h"

namespace mezzo::kernels::fused::gpu {
namespace {

void check_runtime(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or LibTorch would report it again, against its own next kernel.
  throw std::runtime_error(std::string(call) + " failed: " + cudaGetErrorString(status));
}

// Through the runtime, so that nothing links libcuda. Its own calls for libraries need CUDA 12.8.
template <typename Function>
Function entry_point(const char* name) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSuccess;
#if CUDART_VERSION >= 12050
  check_runtime(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, &found),
                name);
#else
  check_runtime(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, &found), name);
#endif
  if (function != nullptr) return reinterpret_cast<Function>(function);
  throw std::runtime_error(std::string("the CUDA driver lacks ") + name + ". Install a newer one.");
}

struct Driver {
#define MEZZO_DRIVER(name, version) \
  PFN_cu##name##_##version name = entry_point<PFN_cu##name##_##version>("cu" #name)
  MEZZO_DRIVER(GetErrorString, v6000);
  MEZZO_DRIVER(CtxGetCurrent, v4000);
  MEZZO_DRIVER(LibraryLoadData, v12000);
  MEZZO_DRIVER(LibraryGetKernel, v12000);
  MEZZO_DRIVER(KernelGetFunction, v12000);
  MEZZO_DRIVER(LaunchKernel, v4000);
#undef MEZZO_DRIVER

  void check(CUresult result, const char* failure) const {
    if (result == CUDA_SUCCESS) return;
    const char* reason = nullptr;
    GetErrorString(result, &reason);
    throw std::runtime_error(std::string(failure) + ": " + (reason ? reason : "unknown error"));
  }

  /// A thread that has launched nothing yet has a current device, but no context.
  void enter(const Device& device) const {
    CUcontext context = nullptr;
    if (CtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr) return;
    check_runtime(cudaSetDevice(device.ordinal), "cudaSetDevice");
  }
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

constexpr const char* kCannotLoad = "the CUDA driver cannot load a kernel";

}  // namespace

Device current_device() {
  thread_local Device last;
  Device device;
  check_runtime(cudaGetDevice(&device.ordinal), "mezzo: cudaGetDevice");
  if (last.multiprocessors > 0 && last.ordinal == device.ordinal) return last;
  const auto attribute = [&](cudaDeviceAttr name) {
    int value = 0;
    check_runtime(cudaDeviceGetAttribute(&value, name, device.ordinal),
                  "mezzo: cudaDeviceGetAttribute");
    return value;
  };
  device.architecture = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                        attribute(cudaDevAttrComputeCapabilityMinor);
  device.multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  return last = device;
}

std::vector<void*> load_kernels(const std::string& image, int count, const Device& device) {
  const Driver& cu = driver();
  cu.enter(device);
  CUlibrary library = nullptr;
  cu.check(cu.LibraryLoadData(&library, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
           kCannotLoad);
  std::vector<void*> kernels;
  for (int i = 0; i < count; ++i) {
    CUkernel kernel = nullptr;
    cu.check(cu.LibraryGetKernel(&kernel, library, kernel_name(i).c_str()), kCannotLoad);
    kernels.push_back(kernel);
  }
  return kernels;
}

void* function_of(void* kernel, const Device& device) {
  const Driver& cu = driver();
  cu.enter(device);
  CUfunction function = nullptr;
  cu.check(cu.KernelGetFunction(&function, static_cast<CUkernel>(kernel)), kCannotLoad);
  return function;
}

void launch(void* function, int64_t blocks, int threads, Arguments& arguments,
            CUstream_st* stream) {
  const Driver& cu = driver();
  void* parameter = &arguments;
  cu.check(cu.LaunchKernel(static_cast<CUfunction>(function), static_cast<unsigned>(blocks), 1, 1,
                           threads, 1, 1, 0, stream, &parameter, nullptr),
           "mezzo: cannot launch a fused CUDA kernel");
}

}  // namespace mezzo::kernels::fused::gpu
