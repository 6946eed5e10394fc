// Linear layers: the bias joins the product, and a loss's gradient is used chunk by chunk.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::autocast {

class Context;

/// `input.matmul(weights) + bias` as a lazy tensor of the region's type. `bias` may be undefined.
/// The result is undefined if the call cannot be fused.
at::Tensor fused_linear(Context& context, const at::Tensor& input, const at::Tensor& weights,
                        const at::Tensor& bias);

/// The same on arguments that already have their types, for a layer that fused_linear() has left.
/// A CPU's `addmm` would copy the bias to every row first, so the next kernel adds it instead.
at::Tensor with_deferred_bias(Context& context, const at::Tensor& input, const at::Tensor& weights,
                              const at::Tensor& bias);

/// Tries `result += bias`, which is how nn::Linear adds it for an input that is not a matrix.
bool fuse_bias(Context& context, const at::Tensor& result, const at::Tensor& bias);

}  // namespace mezzo::detail::autocast
