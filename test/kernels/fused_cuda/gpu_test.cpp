#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "fused_cuda/cases.h"
#include "mezzo/kernels/fused_cuda.h"

namespace mezzo::kernels::test {
namespace {

void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

std::shared_ptr<void> allocate_for_both(size_t bytes) {
  void* memory = nullptr;
  check_cuda(cudaMallocManaged(&memory, bytes));
  return {memory, cudaFree};
}

/// On a stream of its own, which it waits for.
bool run_on_gpu(const fused::Program& program, bool waits = true) {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const auto allocate_scratch = [stream](size_t bytes) {
    void* memory = nullptr;
    check_cuda(cudaMallocAsync(&memory, bytes, stream));
    check_cuda(cudaMemsetAsync(memory, 0xff, bytes, stream));
    return std::shared_ptr<void>(memory, [stream](void* done) { cudaFreeAsync(done, stream); });
  };
  const bool has_run = fused::try_run_on_cuda(program, stream, allocate_scratch, waits);
  check_cuda(cudaStreamSynchronize(stream));
  check_cuda(cudaStreamDestroy(stream));
  return has_run;
}

void expect_right_on_gpu(const std::vector<NamedCase>& cases) {
  for (const NamedCase& named : cases) {
    const FusedCase made = named.make(allocate_for_both);
    ASSERT_TRUE(run_on_gpu(made.program)) << named.name;
    EXPECT_EQ(check_fused_case(made), "") << named.name;
  }
}

class GpuFusedTest : public testing::Test {
 protected:
  void SetUp() override {
    const cudaError_t status = cudaGetDeviceCount(&devices);
    if (status != cudaSuccess) GTEST_SKIP() << "no usable GPU: " << cudaGetErrorString(status);
  }

  int devices = 0;
};

using GpuFusedSweep = GpuFusedTest;

TEST_F(GpuFusedTest, RunsTypicalPrograms) { expect_right_on_gpu(typical_cases()); }
TEST_F(GpuFusedTest, RunsEveryLayout) { expect_right_on_gpu(layout_cases()); }
TEST_F(GpuFusedTest, RunsRandomPrograms) { expect_right_on_gpu(random_cases(1, 20, 2000)); }

TEST_F(GpuFusedSweep, RunsTheLargestPrograms) { expect_right_on_gpu(largest_cases()); }
TEST_F(GpuFusedSweep, RunsEveryRowLength) { expect_right_on_gpu(resized_cases()); }
TEST_F(GpuFusedSweep, RunsRandomPrograms) { expect_right_on_gpu(random_cases(1000, 100, 60000)); }

TEST_F(GpuFusedSweep, ReachesPastFourBillionElements) {
  constexpr int64_t kApart = (int64_t{1} << 32) + 16;
  FusedBuilder builder({}, {}, {2, 64}, allocate_for_both);
  builder.store(builder.load(fused::Element::boolean, builder.dense()), fused::Element::fp32,
                builder.dense());
  const FusedCase made = builder.finish();
  // Only the pages that are touched take memory.
  const std::shared_ptr<void> far = allocate_for_both(kApart + 64);
  fused::Program program = made.program;
  fused::Input& input = program.inputs[0];
  for (const int64_t row : {0, 1}) {
    std::memcpy(static_cast<char*>(far.get()) + row * kApart,
                static_cast<const char*>(input.data) + row * 64, 64);
  }
  input.data = far.get();
  input.address.strides[0] = kApart;
  ASSERT_TRUE(run_on_gpu(program));
  EXPECT_EQ(check_fused_case(made), "");
}

TEST_F(GpuFusedTest, RunsOnceTheBackgroundHasCompiled) {
  const FusedCase made = typical_fused_case("rms_norm", allocate_for_both, {5, 14});
  EXPECT_FALSE(run_on_gpu(made.program, false));
  for (int tries = 0; !run_on_gpu(made.program, false); ++tries) {
    ASSERT_LT(tries, 6000);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_EQ(check_fused_case(made), "");
}

TEST_F(GpuFusedTest, ThreadsRepeatBitForBitOnEveryDevice) {
  for (int device = devices - 1; device >= 0; --device) {
    check_cuda(cudaSetDevice(device));
    std::array<FusedCase, 3> runs;
    for (FusedCase& run : runs) {
      run = typical_fused_case("layer_norm_backward", allocate_for_both, {600, 256});
    }
    std::vector<std::thread> threads;
    threads.reserve(runs.size());
    for (const FusedCase& run : runs) {
      threads.emplace_back([&] {
        check_cuda(cudaSetDevice(device));
        EXPECT_TRUE(run_on_gpu(run.program));
      });
    }
    for (std::thread& thread : threads) thread.join();
    EXPECT_EQ(check_fused_case(runs[0]), "");
    for (const FusedCase& run : runs) {
      for (size_t i = 0; i < run.buffers.size(); ++i) {
        const FusedBuffer& first = runs[0].buffers[i];
        EXPECT_EQ(
            std::memcmp(run.buffers[i].memory.get(), first.memory.get(), first.initial.size()), 0);
      }
    }
  }
}

TEST_F(GpuFusedTest, RunsOnAThreadThatHasNotUsedCuda) {
  const FusedCase made = typical_fused_case("lower", allocate_for_both);
  std::thread([&] { EXPECT_TRUE(fused::try_run_on_cuda(made.program, nullptr, {}, true)); }).join();
  check_cuda(cudaDeviceSynchronize());
  EXPECT_EQ(check_fused_case(made), "");
}

}  // namespace
}  // namespace mezzo::kernels::test
