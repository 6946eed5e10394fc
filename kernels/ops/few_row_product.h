#pragma once

#include <cstdint>

#include "ops/kernel_inline.h"
#include "ops/matrix.h"

namespace mezzo::kernels {

/// A team takes one row of the weights, and makes one column of the result.
template <typename High>
struct FewRowProduct {
  static constexpr const char* kName = "few_row_product";
  using Narrowest = High;

  Matrix<const High> input;    ///< The high halves of the weights.
  Matrix<const int16_t> lows;  ///< Its data may be null.
  Matrix<const float> factors;
  const float* bias;
  float* out;

  MEZZO_KERNEL_INLINE uintptr_t addresses(int64_t row, int64_t at) const {
    return address_of(input, row, at) | address_of(lows, row, at) | address_of(factors, 0, at) |
           (factors.rows > 1 ? address_of(factors, 1, at) : 0);
  }
};

}  // namespace mezzo::kernels
