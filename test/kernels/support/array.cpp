#include "support/array.h"

#include <cmath>
#include <cstddef>
#include <cstring>

namespace mezzo::kernels::test {
namespace {

template <typename Matches>
testing::AssertionResult compare(const Array& array, const Values& expected,
                                 const Matches& matches) {
  const Values actual = array.values();
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(expected[i]) ? std::isnan(actual[i]) : matches(actual[i], expected[i])) continue;
    return testing::AssertionFailure()
           << name_of(array.dtype) << " element " << i << " of " << array.count << " is "
           << actual[i] << ", expected " << expected[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace

void Array::set_bits(int64_t index, uint32_t bits) const {
  if (dtype == Dtype::fp32) {
    std::memcpy(floats() + index, &bits, sizeof(bits));
  } else {
    static_cast<uint16_t*>(data)[index] = static_cast<uint16_t>(bits);
  }
}

Values Array::values() const {
  Values result(count);
  for (int64_t i = 0; i < count; ++i) {
    result[i] = dtype == Dtype::fp32 ? floats()[i] : decode(dtype, static_cast<uint16_t*>(data)[i]);
  }
  return result;
}

testing::AssertionResult holds(const Array& array, const Values& expected) {
  return compare(array, expected, [&](double actual, double exact) {
    return actual == round_to(array.dtype, exact) && std::signbit(actual) == std::signbit(exact);
  });
}

testing::AssertionResult holds_nearly(const Array& array, const Values& expected,
                                      double tolerance) {
  return compare(array, expected, [&](double actual, double exact) {
    if (std::isinf(exact)) return actual == exact;
    return std::abs(actual - exact) <= tolerance * (1 + std::abs(exact));
  });
}

}  // namespace mezzo::kernels::test
