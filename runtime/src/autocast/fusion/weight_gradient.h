// A product makes its weight's gradient in 16 bits, and the ranks usually send it in 16 bits too.
// In between, it is a lazy fp32 tensor, so that no fp32 copy is made unless something reads it.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::autocast {

/// `low.to(kFloat)`, for a dense matrix that nothing else will use.
at::Tensor lazy_weight_gradient(const at::Tensor& low);

/// `sum[indices] += rows`. A lazy `sum`, as that of a head which is tied to an embedding, stays so.
void add_rows(const at::Tensor& sum, const at::Tensor& indices, const at::Tensor& rows);

/// `flat.to(type)` if that takes no copy, and otherwise `flat`. The gradient is not read again.
at::Tensor gradient_to_send(const at::Tensor& flat, c10::ScalarType type);

/// Says that all of `flat` is about to be overwritten, so its values need not be computed.
void discard_gradient(const at::Tensor& flat);

}  // namespace mezzo::detail::autocast
