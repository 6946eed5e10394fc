// Runs try_run_on_cuda with the real NVRTC, against a GPU that only records what it is asked.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <map>
#include <thread>

#include "mezzo/kernels/fused_cuda.h"
#include "support/fused_programs.h"

namespace {

struct FakeGpu {
  int device = 0;
  bool refuses_to_load = false;
  bool refuses_to_launch = false;
  int libraries = 0;
  std::string launches;
  void* scratch = nullptr;
};

FakeGpu fake;
thread_local bool has_context = false;

CUresult get_error_string(CUresult /*error*/, const char** text) {
  *text = "refused";
  return CUDA_SUCCESS;
}

CUresult get_context(CUcontext* context) {
  *context = has_context ? reinterpret_cast<CUcontext>(&fake) : nullptr;
  return CUDA_SUCCESS;
}

CUresult load_library(CUlibrary* library, const void* image, CUjit_option* /*options*/,
                      void** /*values*/, unsigned /*count*/, CUlibraryOption* /*more_options*/,
                      void** /*more_values*/, unsigned /*more_count*/) {
  EXPECT_EQ(std::string(static_cast<const char*>(image), 4), "\177ELF");
  *library = reinterpret_cast<CUlibrary>(&fake);
  ++fake.libraries;
  return CUDA_SUCCESS;
}

/// A kernel and its function are both its name.
CUresult get_kernel(CUkernel* kernel, CUlibrary /*library*/, const char* name) {
  static std::map<std::string, std::string> names;
  *kernel = reinterpret_cast<CUkernel>(&names.emplace(name, name).first->second);
  return CUDA_SUCCESS;
}

CUresult get_function(CUfunction* function, CUkernel kernel) {
  *function = reinterpret_cast<CUfunction>(kernel);
  return has_context && !fake.refuses_to_load ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

CUresult launch_kernel(CUfunction function, unsigned blocks, unsigned /*y*/, unsigned /*z*/,
                       unsigned threads, unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/,
                       CUstream /*stream*/, void** parameters, void** /*extra*/) {
  if (fake.refuses_to_launch) return CUDA_ERROR_UNKNOWN;
  fake.launches += *reinterpret_cast<std::string*>(function) + " " + std::to_string(blocks) + "x" +
                   std::to_string(threads) + "; ";
  fake.scratch = *static_cast<void**>(parameters[0]);
  return CUDA_SUCCESS;
}

}  // namespace

// A program's own definitions come before those of CUDA's runtime.
cudaError_t cudaGetDevice(int* device) {
  *device = fake.device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  has_context = device == fake.device;
  return cudaSuccess;
}

/// Devices 0 and 1 are sm_90, and device 2 is sm_80.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  *value = attr == cudaDevAttrMultiProcessorCount ? 2 : 0;
  if (attr == cudaDevAttrComputeCapabilityMajor) *value = device < 2 ? 9 : 8;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr,
                                             unsigned /*cudaVersion*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*driverStatus*/) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** funcPtr,
                                    unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* /*driverStatus*/) {
#endif
  *funcPtr = std::map<std::string, void*>{
      {"cuGetErrorString", reinterpret_cast<void*>(get_error_string)},
      {"cuCtxGetCurrent", reinterpret_cast<void*>(get_context)},
      {"cuLibraryLoadData", reinterpret_cast<void*>(load_library)},
      {"cuLibraryGetKernel", reinterpret_cast<void*>(get_kernel)},
      {"cuKernelGetFunction", reinterpret_cast<void*>(get_function)},
      {"cuLaunchKernel", reinterpret_cast<void*>(launch_kernel)}}[symbol];
  return cudaSuccess;
}

namespace mezzo::kernels::test {
namespace {

class FakeDriverTest : public testing::Test {
 protected:
  // With a cache, an earlier run would leave NVRTC nothing to do.
  void SetUp() override {
    setenv("MEZZO_CACHE_DIR", "/dev/null", 1);
    fake = {};
  }

  bool run(const char* name, bool waits, const Sizes& sizes) {
    const auto allocate = [this](size_t bytes) {
      scratch.resize(bytes);
      return std::shared_ptr<void>(scratch.data(), [](void*) {});
    };
    return fused::try_run_on_cuda(typical_fused_case(name, {}, sizes).program, nullptr, allocate,
                                  waits);
  }

  std::vector<char> scratch;
};

TEST_F(FakeDriverTest, DoesNothingUntilTheBackgroundHasCompiled) {
  int tries = 0;
  for (; !run("channels_last_moments", false, {640, 64}); ++tries) {
    ASSERT_LT(tries, 1000);
    ASSERT_TRUE(fake.launches.empty() && scratch.empty());
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  EXPECT_GT(tries, 0);
  EXPECT_EQ(fake.launches, "mezzo_fused_0 5x256; mezzo_fused_1 1x256; ");
  EXPECT_EQ(fake.scratch, scratch.data());
}

TEST_F(FakeDriverTest, DevicesOfOneArchitectureShareALibrary) {
  for (const int device : {0, 1, 2, 0}) {
    fake.device = device;
    std::thread([this] { EXPECT_TRUE(run("lower", true, {64})); }).join();
  }
  EXPECT_EQ(fake.libraries, 2);
}

TEST_F(FakeDriverTest, AFailedLaunchThrowsAndAFailedLoadIsReportedOnce) {
  fake.refuses_to_launch = true;
  EXPECT_THROW(run("upcast", true, {64}), std::runtime_error);
  fake.refuses_to_load = true;
  testing::internal::CaptureStderr();
  EXPECT_FALSE(run("upcast", true, {64}));
  EXPECT_FALSE(run("upcast", true, {64}));
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "mezzo: some GPU ops will run unfused, which is slower, because the CUDA driver cannot "
            "load a kernel: refused\n");
}

TEST_F(FakeDriverTest, ExitsCleanlyWhileNvrtcWorks) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_early = [this] {
    for (const char* name : {"rms_norm", "layer_norm"}) run(name, false, {4, 64});
    std::this_thread::sleep_for(std::chrono::milliseconds(40));
    std::exit(0);
  };
  EXPECT_EXIT(exit_early(), testing::ExitedWithCode(0), "^$");
}

}  // namespace
}  // namespace mezzo::kernels::test
