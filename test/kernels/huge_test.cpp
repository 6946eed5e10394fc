// Tensors too long for 32-bit indices. Pages that are only ever read as zeros take no host memory.
#include <cstdint>

#include "support/kernel_test.h"

namespace mezzo::kernels::test {
namespace {

constexpr int64_t kTwoTo31 = int64_t{1} << 31;
constexpr int64_t kCount = kTwoTo31 + 20003;

using HugeTest = KernelTest;

TEST_P(HugeTest, MeasuresEveryElement) {
  const Array source = {Dtype::bf16, allocate(kCount * size_of(Dtype::bf16)), kCount};
  source.set(0, 2);
  source.set(kTwoTo31, 3);
  source.set(kCount - 1, 6);
  GradientSummary* summary = place(GradientSummary{});
  backend()->rescale({{source.data, nullptr, kCount}}, Dtype::bf16, {}, 1, summary);
  EXPECT_EQ(summary->norm, 7);
}

TEST_P(HugeTest, RestoresEveryByte) {
  auto* source = static_cast<uint8_t*>(allocate(kCount));
  auto* target = static_cast<uint8_t*>(allocate(kCount));
  const int64_t probes[] = {0, kTwoTo31 - 1, kTwoTo31, kCount - 1};
  for (const int64_t index : probes) source[index] = 9;
  backend()->restore({{source, target, kCount}}, summary_with(1, 0));
  for (const int64_t index : probes) EXPECT_EQ(target[index], 9) << index;
}

TEST_P(HugeTest, ReachesEveryRow) {
  const Array source = {Dtype::bf16, allocate(kCount * size_of(Dtype::bf16)), kCount};
  source.set(0, 2);
  source.set(kTwoTo31 + 1, 6);
  const Rows rows = {source.data, Dtype::bf16, 3, 2, kTwoTo31 / 2};
  const Array ones = array(Dtype::fp32, {1, 1}), sums = array(Dtype::fp32, Values(3));
  backend()->few_row_product(ones.floats(), 1, {rows}, nullptr, sums.floats());
  EXPECT_TRUE(holds(sums, {2, 0, 6}));
}

INSTANTIATE_TEST_SUITE_P(, HugeTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
