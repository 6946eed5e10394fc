#include <cmath>
#include <cstdint>
#include <vector>

#include "support/kernel_test.h"

namespace mezzo::kernels::test {
namespace {

constexpr double kNormTolerance = 3e-7;

class RescaleTest : public KernelTest {
 protected:
  GradientSummary rescale(const std::vector<GradientItem>& items, Dtype dtype, Factor factor = {},
                          double max_norm = 1, int threads = 3) {
    GradientSummary* summary = place(GradientSummary{-1, -1, 12345, 1});
    backend(threads)->rescale(items, dtype, factor, max_norm, summary);
    return *summary;
  }

  GradientSummary measure(const Array& source, double max_norm = 1) {
    return rescale({{source.data, nullptr, source.count}}, source.dtype, {}, max_norm);
  }

  void expect_rescaled(Dtype dtype, Factor factor, double multiplier, bool in_place) {
    std::vector<GradientItem> items;
    std::vector<Array> targets;
    std::vector<Values> expected;
    double sum_of_squares = 0;
    for (const Shape& shape : awkward_shapes()) {
      const Array source = array(dtype, random_values(shape.count), shape.offset(0));
      expected.push_back(source.values());
      for (double& value : expected.back()) {
        value *= multiplier;
        sum_of_squares += value * value;
      }
      targets.push_back(in_place ? source
                                 : array(Dtype::fp32, Values(shape.count, 7), shape.offset(1)));
      items.push_back({source.data, targets.back().floats(), shape.count});
    }
    const GradientSummary summary = rescale(items, dtype, factor);
    EXPECT_NEAR(summary.norm / std::sqrt(sum_of_squares), 1, kNormTolerance);
    EXPECT_EQ(summary.culprit, -1);
    EXPECT_EQ(summary.at_floor, 0);
    for (size_t i = 0; i < items.size(); ++i) ASSERT_TRUE(holds(targets[i], expected[i])) << i;
  }
};

TEST_P(RescaleTest, MultipliesAndMeasuresAwkwardShapes) {
  for (const Dtype dtype : kDtypes) {
    SCOPED_TRACE(name_of(dtype));
    expect_rescaled(dtype, {}, 1, false);
    expect_rescaled(dtype, {place(3.0F), false}, 3, false);
    expect_rescaled(dtype, {place(65536.0F), true}, 1.0 / 65536, false);
  }
}

TEST_P(RescaleTest, WorksInPlace) {
  expect_rescaled(Dtype::fp32, {place(8.0F), true}, 0.125, true);
}

TEST_P(RescaleTest, NeedsNoSummary) {
  for (const Dtype dtype : kDtypes) {
    const Array source = array(dtype, {1, -2, kInf, 4, 5, 6, 7, 8, kNan});
    const Array target = array(Dtype::fp32, Values(9));
    backend()->rescale({{source.data, target.floats(), 9}}, dtype, {place(2.0F)}, 1, nullptr);
    EXPECT_TRUE(holds(target, {2, -4, kInf, 8, 10, 12, 14, 16, kNan}));
  }
}

TEST_P(RescaleTest, SummarizesNothingAsClean) {
  for (const size_t empty_items : {0, 2}) {
    const GradientSummary summary = rescale(std::vector<GradientItem>(empty_items), Dtype::fp16);
    EXPECT_EQ(summary.norm, 0);
    EXPECT_EQ(summary.clip_factor, 1);
    EXPECT_EQ(summary.culprit, -1);
  }
}

TEST_P(RescaleTest, ComputesTheClipFactor) {
  const Array source = array(Dtype::fp32, {3 * 0x1p-20, 4 * 0x1p-20});
  EXPECT_FLOAT_EQ(measure(source, 1e-6).clip_factor, 1e-6 / (5 * 0x1p-20 + 1e-6));
  EXPECT_EQ(measure(source, 1).clip_factor, 1);
  EXPECT_EQ(measure(source, kInf).clip_factor, 1);
  EXPECT_EQ(measure(source, 0).clip_factor, 0);
}

TEST_P(RescaleTest, MeasuresValuesWhoseSquaresDoNotFitInFp32) {
  for (const Dtype dtype : kDtypes) {
    for (const double wanted : {largest(dtype), 1e19, 1e-22, 1e-30, smallest(dtype)}) {
      const double value = round_to(dtype, wanted);
      if (value == 0 || std::isinf(value)) continue;
      const GradientSummary summary = measure(array(dtype, Values(1001, -value)));
      EXPECT_NEAR(summary.norm / (value * std::sqrt(1001)), 1, kNormTolerance) << value;
      EXPECT_EQ(summary.culprit, -1) << value;
    }
  }
}

TEST_P(RescaleTest, FindsOneNonFiniteValueAnywhere) {
  for (const Dtype dtype : kDtypes) {
    for (const int offset : {0, 1}) {
      const Array source = array(dtype, Values(40003, 1), offset);
      for (const int64_t index : {0, 1, 6, 15, 16383, 16384, 39999, 40002}) {
        for (const double value : kNonFinite) {
          source.set(index, value);
          const GradientSummary summary = measure(source);
          ASSERT_EQ(summary.culprit, 0) << name_of(dtype) << ' ' << value << " at " << index;
          ASSERT_FALSE(std::isfinite(summary.norm));
          ASSERT_TRUE(std::isnan(summary.clip_factor));
        }
        source.set(index, 1);
      }
    }
  }
}

TEST_P(RescaleTest, ChecksTheValuesThatItProduces) {
  const Array source = array(Dtype::bf16, {1, 1e38});
  EXPECT_EQ(rescale({{source.data, nullptr, 2}}, Dtype::bf16, {place(4.0F)}).culprit, 0);
}

TEST_P(RescaleTest, GivesTheSameNormOnAnyNumberOfThreads) {
  std::vector<GradientItem> items;
  for (const int64_t count : {100003, 5, 0, 70001, 999}) {
    items.push_back({array(Dtype::fp32, random_values(count)).data, nullptr, count});
  }
  const double norm = rescale(items, Dtype::fp32, {}, 1, 1).norm;
  for (const int threads : {2, 3, 7, 64}) {
    EXPECT_EQ(rescale(items, Dtype::fp32, {}, 1, threads).norm, norm) << threads;
  }
}

using ClipTest = KernelTest;

TEST_P(ClipTest, MultipliesInPlace) {
  for (const float factor : {0.3F, NAN}) {
    std::vector<GradientItem> items;
    std::vector<Array> gradients;
    std::vector<Values> expected;
    for (const Shape& shape : awkward_shapes()) {
      const Array gradient = array(Dtype::fp32, random_values(shape.count), shape.offset(0));
      if (shape.count > 3) gradient.set(2, kNonFinite[shape.count % 3]);
      gradients.push_back(gradient);
      expected.push_back(gradient.values());
      for (double& value : expected.back()) value *= factor;
      items.push_back({gradient.data, gradient.floats(), shape.count});
    }
    backend()->clip(items, summary_with(factor, -1));
    for (size_t i = 0; i < items.size(); ++i) ASSERT_TRUE(holds(gradients[i], expected[i])) << i;
  }
}

TEST_P(ClipTest, TouchesNothingIfTheFactorIsOne) {
  // Against the contract, source and target differ here: that is what makes a write visible.
  const Array target = array(Dtype::fp32, {7, 7});
  backend()->clip({{array(Dtype::fp32, {1, 2}).data, target.floats(), 2}}, summary_with(1, -1));
  EXPECT_TRUE(holds(target, {7, 7}));
}

INSTANTIATE_TEST_SUITE_P(, RescaleTest, testing::ValuesIn(all_variants()), name_of_variant);
INSTANTIATE_TEST_SUITE_P(, ClipTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
