#include <cstdint>
#include <vector>

#include "support/kernel_test.h"

namespace mezzo::kernels::test {
namespace {

class MarkTest : public KernelTest {
 protected:
  /// The marks that a pass over `values` leaves, starting from a clear mark and from a set one.
  std::vector<int32_t> marks_after(MarkUpdate update, Dtype dtype, const Values& values) {
    const Array source = array(dtype, values);
    int32_t* was_clear = place(0);
    int32_t* was_set = place(1);
    backend()->rescale({{source.data, nullptr, source.count, was_clear, update},
                        {source.data, nullptr, source.count, was_set, update}},
                       dtype, {}, 1, nullptr);
    return {*was_clear, *was_set};
  }

  int32_t culprit_of(const std::vector<GradientItem>& items) {
    GradientSummary* summary = place(GradientSummary{});
    backend()->rescale(items, Dtype::fp32, {}, 1, summary);
    return summary->culprit;
  }
};

TEST_P(MarkTest, FollowsEveryKindOfUpdate) {
  using Marks = std::vector<int32_t>;
  const Marks unchanged = {0, 1};
  const Marks cleared = {0, 0};
  const Marks set = {1, 1};
  struct Rule {
    MarkUpdate update;
    Marks if_zero;
    Marks if_finite;
    Marks if_not_finite;
  };
  const Rule rules[] = {{MarkUpdate::keep, unchanged, unchanged, unchanged},
                        {MarkUpdate::replace, cleared, cleared, set},
                        {MarkUpdate::merge, unchanged, unchanged, set},
                        {MarkUpdate::clear_if_zero, cleared, unchanged, unchanged}};
  for (const Dtype dtype : kDtypes) {
    for (const Rule& rule : rules) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << ", rule " << &rule - rules);
      const auto marks_with = [&](double value) {
        Values values(20001);
        values[17000] = value;
        return marks_after(rule.update, dtype, values);
      };
      EXPECT_EQ(marks_after(rule.update, dtype, {}), rule.if_zero);
      EXPECT_EQ(marks_with(-0.0), rule.if_zero);
      EXPECT_EQ(marks_with(smallest(dtype)), rule.if_finite);
      EXPECT_EQ(marks_with(largest(dtype)), rule.if_finite);
      for (const double value : kNonFinite) EXPECT_EQ(marks_with(value), rule.if_not_finite);
    }
  }
}

TEST_P(MarkTest, BlamesTheFirstMarkAndOtherwiseTheFirstNonFiniteItem) {
  std::vector<GradientItem> items(700, {array(Dtype::fp32, {1}).data, nullptr, 1});
  EXPECT_EQ(culprit_of(items), -1);
  for (const int32_t index : {699, 513, 300, 2}) {
    items[index].source = array(Dtype::fp32, {kNan}).data;
    EXPECT_EQ(culprit_of(items), index);
  }
  for (const int32_t index : {698, 257, 130}) {
    items[index].mark = place(1);
    EXPECT_EQ(culprit_of(items), index);
  }
}

TEST_P(MarkTest, BlamesMarksAsThePassLeavesThem) {
  const void* zero = array(Dtype::fp32, {0}).data;
  const void* inf = array(Dtype::fp32, {kInf}).data;
  EXPECT_EQ(culprit_of({{zero, nullptr, 1, place(1), MarkUpdate::clear_if_zero}}), -1);
  EXPECT_EQ(culprit_of({{inf, nullptr, 1}, {inf, nullptr, 1, place(0), MarkUpdate::merge}}), 1);
}

INSTANTIATE_TEST_SUITE_P(, MarkTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
