#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "support/kernel_test.h"

namespace mezzo::kernels::test {
namespace {

double in_fp32(double value) { return round_to(Dtype::fp32, value); }

using PackTest = KernelTest;

TEST_P(PackTest, ScalesAndConvertsAwkwardShapesBetweenAllTypes) {
  constexpr float kFactor = -1.0F / 3;
  for (const Dtype from : kDtypes) {
    for (const Dtype to : kDtypes) {
      std::vector<CopyItem> items;
      std::vector<Array> targets;
      std::vector<Values> expected;
      for (const Shape& shape : awkward_shapes()) {
        const Array source = array(from, random_values(shape.count), shape.offset(0));
        if (shape.count > 3) source.set(shape.count - 1, kNonFinite[shape.count % 3]);
        expected.push_back(source.values());
        for (double& value : expected.back()) value = in_fp32(value * kFactor);
        targets.push_back(array(to, Values(shape.count, 7), shape.offset(1)));
        items.push_back({source.data, targets.back().data, shape.count});
      }
      backend()->pack(items, from, to, kFactor);
      for (size_t i = 0; i < items.size(); ++i) {
        ASSERT_TRUE(holds(targets[i], expected[i])) << "item " << i << " from " << name_of(from);
      }
    }
  }
}

TEST_P(PackTest, ANullSourceGivesZerosWhateverTheFactor) {
  for (const Dtype to : kDtypes) {
    std::vector<CopyItem> items;
    std::vector<Array> targets;
    for (const Shape& shape : awkward_shapes()) {
      targets.push_back(array(to, Values(shape.count, kNan), shape.offset(1)));
      items.push_back({nullptr, targets.back().data, shape.count});
    }
    backend()->pack(items, Dtype::fp32, to, -INFINITY);
    for (const Array& target : targets) ASSERT_TRUE(holds(target, Values(target.count, 0)));
  }
}

TEST_P(PackTest, ScalesBeforeItRounds) {
  const Array source = array(Dtype::fp32, Values(35, 0x1p17));
  const Array target = array(Dtype::fp16, Values(35));
  backend()->pack({{source.data, target.data, 35}}, Dtype::fp32, Dtype::fp16, 0.25F);
  EXPECT_TRUE(holds(target, Values(35, 0x1p15)));
}

class AccumulateTest : public KernelTest {
 protected:
  /// `multiplier` is a power of two, so a fused multiply-add gives the same result.
  void expect_sums(const std::vector<Shape>& shapes, Dtype from, Dtype to, ShardSum sum,
                   double multiplier) {
    std::vector<CopyItem> items;
    std::vector<Array> targets;
    std::vector<Values> expected;
    for (const auto& shape : shapes) {
      const int64_t count = shape.count;
      const int64_t span = count == 0 ? 0 : count + (sum.terms - 1) * sum.stride;
      const Array source = array(from, random_values(span), shape.offset(0));
      if (count > 3) source.set(span - 1, kNonFinite[count % 3]);
      targets.push_back(
          array(to, sum.adds ? random_values(count) : Values(count, kNan), shape.offset(1)));
      items.push_back({source.data, targets.back().data, count});

      const Values terms = source.values();
      Values& results = expected.emplace_back(targets.back().values());
      for (int64_t i = 0; i < count; ++i) {
        double total = terms[i];
        for (int term = 1; term < sum.terms; ++term) {
          total = in_fp32(total + terms[i + term * sum.stride]);
        }
        results[i] = in_fp32(sum.adds ? total * multiplier + results[i] : total * multiplier);
      }
    }
    backend()->accumulate(items, from, to, sum);
    for (size_t i = 0; i < items.size(); ++i) {
      ASSERT_TRUE(holds(targets[i], expected[i])) << "item " << i << " from " << name_of(from);
    }
  }
};

TEST_P(AccumulateTest, SumsAwkwardShapesBetweenAllTypes) {
  for (const Dtype from : kDtypes) {
    for (const Dtype to : kDtypes) {
      expect_sums(awkward_shapes(), from, to, {3, 40, {place(4.0F), true}, true}, 0.25);
    }
  }
}

TEST_P(AccumulateTest, TakesAnyStrideAndNumberOfTerms) {
  for (const Dtype from : kDtypes) {
    for (const int32_t terms : {1, 2, 7}) {
      for (const int64_t stride : {0, 64, 65, 68}) {
        expect_sums({{64}, {35}}, from, Dtype::fp32, {terms, stride, {}, false}, 1);
        expect_sums({{64}, {35}}, from, from, {terms, stride, {place(2.0F), false}, true}, 2);
      }
    }
  }
}

TEST_P(AccumulateTest, SumsInFp32EvenIntoItsOwnFirstTerm) {
  constexpr int64_t kCount = 40;
  Values values(3 * kCount, 60000);
  for (int64_t i = 2 * kCount; i < 3 * kCount; ++i) values[i] = -60000;
  const Array terms = array(Dtype::fp16, values);
  backend()->accumulate({{terms.data, terms.data, kCount}}, Dtype::fp16, Dtype::fp16,
                        {3, kCount, {place(0.5F), false}, false});
  for (int64_t i = 0; i < kCount; ++i) values[i] = 30000;
  EXPECT_TRUE(holds(terms, values));
}

TEST_P(AccumulateTest, RefusesASumOfNothing) {
  EXPECT_THROW(backend()->accumulate({}, Dtype::fp32, Dtype::fp32, {0, 0, {}, false}),
               std::invalid_argument);
}

class SquareSumsTest : public KernelTest {
 protected:
  double sum_of(const Array& source, int threads = 3) {
    double* sum = place(kNan);
    backend(threads)->square_sums({{source.data, nullptr, source.count}}, source.dtype, sum);
    return *sum;
  }
};

TEST_P(SquareSumsTest, GivesEachAwkwardShapeItsOwnSum) {
  for (const Dtype type : kDtypes) {
    std::vector<GradientItem> items;
    Values expected;
    for (const Shape& shape : awkward_shapes()) {
      const Array source = array(type, random_values(shape.count), shape.offset(0));
      items.push_back({source.data, nullptr, shape.count});
      double& sum = expected.emplace_back(0);
      for (const double value : source.values()) sum += value * value;
    }
    double* sums = doubles(items.size());
    backend()->square_sums(items, type, sums);
    for (size_t i = 0; i < items.size(); ++i) {
      ASSERT_NEAR(sums[i], expected[i], 1e-6 * expected[i]) << name_of(type) << " item " << i;
    }
  }
}

TEST_P(SquareSumsTest, IsFiniteExactlyIfEveryValueIs) {
  for (const Dtype type : kDtypes) {
    for (const double value : {largest(type), smallest(type)}) {
      EXPECT_NEAR(sum_of(array(type, Values(35, value))) / (value * value), 35, 1e-4);
    }
    for (const double value : kNonFinite) {
      for (const int64_t index : {1, 34}) {
        const Array source = array(type, random_values(35));
        source.set(index, value);
        EXPECT_FALSE(std::isfinite(sum_of(source))) << name_of(type) << " at " << index;
      }
    }
  }
}

TEST_P(SquareSumsTest, DoesNotDependOnTheNumberOfThreads) {
  const Array source = array(Dtype::fp32, random_values(100003));
  for (const int threads : {2, 5}) EXPECT_EQ(sum_of(source, threads), sum_of(source, 1));
}

TEST_P(SquareSumsTest, LeavesTargetsAndMarksAlone) {
  const Array source = array(Dtype::fp32, Values(35, 2));
  const Array target = array(Dtype::fp32, Values(35, 7));
  int32_t* mark = place(int32_t{1});
  double* sum = place(kNan);
  backend()->square_sums({{source.data, target.floats(), 35, mark, MarkUpdate::replace}},
                         Dtype::fp32, sum);
  EXPECT_EQ(*sum, 140);
  EXPECT_EQ(*mark, 1);
  EXPECT_TRUE(holds(target, Values(35, 7)));
}

INSTANTIATE_TEST_SUITE_P(, PackTest, testing::ValuesIn(all_variants()), name_of_variant);
INSTANTIATE_TEST_SUITE_P(, AccumulateTest, testing::ValuesIn(all_variants()), name_of_variant);
INSTANTIATE_TEST_SUITE_P(, SquareSumsTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
