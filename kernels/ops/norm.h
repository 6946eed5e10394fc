#pragma once

#include <cstdint>

#include "mezzo/kernels/rows.h"
#include "ops/copy.h"
#include "ops/kernel_inline.h"
#include "ops/matrix.h"

namespace mezzo::kernels {

/// A row is normalized as (x - mean) * scale + offset. The offset undoes the rounding of the mean.
struct RowStatistics {
  float mean;
  float scale;
  float offset;
};

template <typename Input, typename Output>
struct Normalize {
  static constexpr const char* kName = "norm";
  using Narrowest = Narrower<Input, Output>;

  Matrix<const Input> input;
  Norm norm;
  Matrix<Output> out;

  MEZZO_KERNEL_INLINE uintptr_t addresses(int64_t row, int64_t at) const {
    return address_of(input, row, at) | address_of(out, row, at) | address_of(norm.weight, at) |
           address_of(norm.bias, at);
  }
};

template <typename Input, typename Gradient>
struct NormInputGradient {
  static constexpr const char* kName = "norm_gradient";
  using Narrowest = Narrower<Input, Gradient>;

  Matrix<const Input> input;
  Norm norm;
  Matrix<const Gradient> gradient;
  Matrix<Input> out;          ///< Its data may be null.
  RowStatistics* statistics;  ///< Optional. Receives what NormParameterGradients needs.

  MEZZO_KERNEL_INLINE uintptr_t addresses(int64_t row, int64_t at) const {
    return address_of(input, row, at) | address_of(gradient, row, at) | address_of(out, row, at) |
           address_of(norm.weight, at);
  }
};

/// Its first sums are the gradient of the weight, and its second that of the bias.
template <typename Input, typename Gradient>
struct NormParameterGradients {
  static constexpr const char* kName = "norm_parameter_gradients";
  using Narrowest = Narrower<Input, Gradient>;

  Matrix<const Input> input;
  Matrix<const Gradient> gradient;
  const RowStatistics* statistics;

  uintptr_t addresses() const { return row_addresses(input) | row_addresses(gradient); }
};

}  // namespace mezzo::kernels
