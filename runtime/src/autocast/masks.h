// Additive masks such as -1e9 become -inf in 16 bits, and a row that is masked throughout then has
// a softmax of NaN, where fp32 gives a uniform one.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::autocast {

double largest_value(c10::ScalarType type);

/// The magnitude that masks get in the 16-bit `type`. Two masks plus any likely score stay finite.
double mask_value(c10::ScalarType type);

/// `mask`, with its finite values below `-limit` raised to `-mask_value(type)`.
at::Tensor saturate_mask(const at::Tensor& mask, c10::ScalarType type, double limit);

}  // namespace mezzo::detail::autocast
