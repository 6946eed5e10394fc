// How work reaches CPU threads and GPU launches.
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/chunks.h"
#include "cuda/executor.h"
#include "mezzo/kernels/cpu.h"

namespace mezzo::kernels::test {
namespace {

TEST(SchedulingTest, WakesThreadsOnlyForLargeWork) {
  int calls = 0;
  const auto backend =
      make_cpu_backend([&](int64_t count, const std::function<void(int64_t, int64_t)>& body) {
        ++calls;
        body(0, count);
      });
  const std::vector<float> gradient(1000, 1);
  const GradientItem item = {gradient.data(), nullptr, 1000};
  GradientSummary summary;
  backend->rescale(std::vector<GradientItem>(6, item), Dtype::fp32, {}, 1, &summary);
  EXPECT_EQ(calls, 0);
  backend->rescale(std::vector<GradientItem>(1000, item), Dtype::fp32, {}, 1, &summary);
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(summary.norm, 1000);
}

TEST(SchedulingTest, WakesThreadsOnlyForLargeMatrices) {
  int calls = 0;
  const auto backend =
      make_cpu_backend([&](int64_t count, const std::function<void(int64_t, int64_t)>& body) {
        ++calls;
        body(0, count);
      });
  const std::vector<float> input(100000);
  std::vector<float> out(input.size());
  const auto calls_for = [&](int64_t count) {
    calls = 0;
    const Rows rows = {input.data(), Dtype::bf16, count, 100, 100};
    backend->few_row_product(input.data(), 1, {rows}, nullptr, out.data());
    return calls;
  };
  EXPECT_EQ(calls_for(150), 0);
  EXPECT_EQ(calls_for(1000), 1);
}

TEST(SchedulingTest, SplitsElementsEvenlyHoweverTheTensorsAreSized) {
  std::vector<CopyItem> items(500, {nullptr, nullptr, 100});
  items.push_back({nullptr, nullptr, 1000000});
  const std::vector<cpu::Chunk> chunks = cpu::split_into_chunks(items);
  int64_t first_half = 0;
  cpu::visit_chunks(
      chunks, [](int64_t count, const auto& body) { body(0, count / 2); },
      [&](size_t index) { first_half += chunks[index].end - chunks[index].begin; });
  EXPECT_NEAR(first_half, 525000, cpu::kChunkElements);
}

struct RecordingGpu {
  std::vector<int32_t>* grids;
  const char* failure = nullptr;

  template <typename Kernel>
  const char* launch(const Kernel& /*kernel*/, int32_t blocks) const {
    grids->push_back(blocks);
    return failure;
  }
};

TEST(SchedulingTest, PacksManyTensorsIntoEachLaunch) {
  std::vector<int32_t> grids;
  const std::vector<CopyItem> items(150, {nullptr, nullptr, 1});
  cuda::Executor(RecordingGpu{&grids}, nullptr).for_each(Cast<float, Bf16>{}, items);
  ASSERT_EQ(grids.size(), 2U);
  EXPECT_EQ(grids[0] + grids[1], 150);
}

TEST(SchedulingTest, NamesTheKernelThatCouldNotBeLaunched) {
  std::vector<int32_t> grids;
  const cuda::Executor executor(RecordingGpu{&grids, "no kernel image"}, nullptr);
  const auto error_for = [&](int64_t count) -> std::string {
    try {
      executor.for_each(Cast<float, Bf16>{}, std::vector<CopyItem>{{nullptr, nullptr, count}});
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_EQ(error_for(1), "mezzo: cannot launch the CUDA kernel 'cast': no kernel image");
  EXPECT_NE(error_for(int64_t{1} << 50).find("more blocks than a grid holds"), std::string::npos);
}

}  // namespace
}  // namespace mezzo::kernels::test
