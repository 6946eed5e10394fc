#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "support/numbers.h"

namespace mezzo::kernels::test {

using Values = std::vector<double>;

/// A view of elements of any dtype, read and written as doubles.
struct Array {
  Dtype dtype = Dtype::fp32;
  void* data = nullptr;
  int64_t count = 0;

  float* floats() const { return static_cast<float*>(data); }
  void set_bits(int64_t index, uint32_t bits) const;
  void set(int64_t index, double value) const { set_bits(index, encode(dtype, value)); }
  Values values() const;
};

/// Whether each element is its expected value, rounded to the array's dtype. Zeros must agree in
/// sign, and any NaN matches any other.
testing::AssertionResult holds(const Array& array, const Values& expected);

/// Whether each finite element is within `tolerance * (1 + |expected|)`, and the others match.
testing::AssertionResult holds_nearly(const Array& array, const Values& expected, double tolerance);

}  // namespace mezzo::kernels::test
