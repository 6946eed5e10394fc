#include <cmath>
#include <cstdint>
#include <vector>

#include "support/kernel_test.h"

namespace mezzo::kernels::test {
namespace {

class CastTest : public KernelTest {
 protected:
  void expect_cast(const Array& source, Dtype to, int offset) {
    const Array target = array(to, Values(source.count, 7), offset);
    backend()->cast({{source.data, target.data, source.count}}, source.dtype, to);
    EXPECT_TRUE(holds(target, source.values())) << "from " << name_of(source.dtype);
  }
};

TEST_P(CastTest, ConvertsAwkwardShapesBetweenAllTypes) {
  for (const Dtype from : kDtypes) {
    for (const Dtype to : kDtypes) {
      std::vector<CopyItem> items;
      std::vector<Array> targets;
      std::vector<Values> expected;
      for (const Shape& shape : awkward_shapes()) {
        const Array source = array(from, random_values(shape.count), shape.offset(0));
        if (shape.count > 3) source.set(shape.count - 1, kNonFinite[shape.count % 3]);
        expected.push_back(source.values());
        targets.push_back(array(to, Values(shape.count, 7), shape.offset(1)));
        items.push_back({source.data, targets.back().data, shape.count});
      }
      backend()->cast(items, from, to);
      for (size_t i = 0; i < items.size(); ++i) {
        ASSERT_TRUE(holds(targets[i], expected[i])) << "item " << i << " from " << name_of(from);
      }
    }
  }
}

TEST_P(CastTest, ConvertsEvery16BitValue) {
  for (const Dtype from : {Dtype::fp16, Dtype::bf16}) {
    const Array source = array(from, Values(1 << 16));
    for (uint32_t bits = 0; bits < 1 << 16; ++bits) source.set_bits(bits, bits);
    for (const Dtype to : kDtypes) expect_cast(source, to, 0);
  }
}

TEST_P(CastTest, RoundsEveryTieAndItsNeighbours) {
  for (const Dtype to : {Dtype::fp16, Dtype::bf16}) {
    Values values;
    const uint32_t last = encode(to, largest(to));
    for (uint32_t bits = 0; bits <= last; ++bits) {
      const double value = decode(to, bits);
      // The tie above the largest value is where overflow starts.
      const double spacing = std::abs(decode(to, bits < last ? bits + 1 : bits - 1) - value);
      const auto tie = static_cast<float>(value + spacing / 2);
      values.insert(values.end(),
                    {tie, -tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
    }
    expect_cast(array(Dtype::fp32, values), to, 0);
  }
}

TEST_P(CastTest, KeepsExtremesAndEveryKindOfNan) {
  // The NaNs are those whose payload is lost in rounding, or carries into the sign.
  for (const uint32_t bits : {0x7f800001U, 0xff800001U, 0x7fffffffU, 0xffffffffU, 0x7f800000U,
                              0xff800000U, 0x7f7fffffU, 0x47800000U, 0x80000001U, 0x80000000U}) {
    const Array source = array(Dtype::fp32, Values(19));
    for (int64_t i = 0; i < source.count; ++i) source.set_bits(i, bits);
    for (const Dtype to : kDtypes) expect_cast(source, to, static_cast<int>(bits & 1));
  }
}

using RestoreTest = KernelTest;

TEST_P(RestoreTest, CopiesBytesOnlyIfThereIsACulprit) {
  std::vector<CopyItem> items;
  for (const Shape& shape : awkward_shapes()) {
    auto* source = static_cast<uint8_t*>(allocate(shape.count, shape.offset(0)));
    for (int64_t i = 0; i < shape.count; ++i) source[i] = static_cast<uint8_t>(1 + i % 251);
    items.push_back({source, allocate(shape.count, shape.offset(1)), shape.count});
  }
  for (const int32_t culprit : {-1, 0}) {
    backend()->restore(items, summary_with(1, culprit));
    for (const CopyItem& item : items) {
      for (int64_t i = 0; i < item.count; ++i) {
        ASSERT_EQ(static_cast<uint8_t*>(item.target)[i], culprit < 0 ? 0 : 1 + i % 251)
            << "byte " << i << " of " << item.count;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CastTest, testing::ValuesIn(all_variants()), name_of_variant);
INSTANTIATE_TEST_SUITE_P(, RestoreTest, testing::ValuesIn(all_variants()), name_of_variant);

}  // namespace
}  // namespace mezzo::kernels::test
