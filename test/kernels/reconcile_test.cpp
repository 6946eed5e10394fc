#include <cmath>
#include <cstdint>
#include <vector>

#include "support/kernel_test.h"

namespace mezzo::kernels::test {
namespace {

using ReconcileTest = KernelTest;

TEST_P(ReconcileTest, KeepsEachSidesWritesAndTheMastersOtherBits) {
  struct Case {
    Array weight, rounded, agreed;
    Values expected;
  };
  for (const Dtype dtype : {Dtype::fp16, Dtype::bf16}) {
    std::vector<Case> cases;
    std::vector<MasterItem> items;
    for (const Shape& shape : awkward_shapes()) {
      const bool has_agreed = cases.size() % 3 != 0;
      const Array weight = array(Dtype::fp32, random_values(shape.count), shape.offset(0));
      Values expected = weight.values();
      const Array rounded = array(dtype, expected, shape.offset(1));
      const Array agreed = array(dtype, has_agreed ? expected : Values(), shape.offset(2));
      for (int64_t i = 0; has_agreed && i < shape.count; i += 3) weight.set(i, expected[i] = 5);
      for (int64_t i = 0; i < shape.count; i += 4) rounded.set(i, expected[i] = -3);
      cases.push_back({weight, rounded, agreed, expected});
      items.push_back({weight.floats(), rounded.data, agreed.data, shape.count});
    }
    backend()->reconcile(items, dtype);
    for (const Case& each : cases) {
      ASSERT_TRUE(holds(each.weight, each.expected));
      ASSERT_TRUE(holds(each.rounded, each.expected));
      if (each.agreed.count > 0) {
        ASSERT_TRUE(holds(each.agreed, each.expected));
      }
    }
  }
}

TEST_P(ReconcileTest, TakesNeitherOverflowNorAnOldNanForAWrite) {
  for (const int64_t count : {1, 32}) {
    const Array large = array(Dtype::fp32, Values(count, 1e6));
    const Array infinite = array(Dtype::fp16, Values(count, INFINITY));
    const Array mended = array(Dtype::fp32, Values(count, 1));
    const Array rounded = array(Dtype::fp16, Values(count, NAN));
    const Array agreed = array(Dtype::fp16, Values(count, NAN));
    backend()->reconcile({{large.floats(), infinite.data, nullptr, count},
                          {mended.floats(), rounded.data, agreed.data, count}},
                         Dtype::fp16);
    EXPECT_TRUE(holds(large, Values(count, 1e6)));
    EXPECT_TRUE(holds(rounded, Values(count, 1)));
  }
}

INSTANTIATE_TEST_SUITE_P(, ReconcileTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
