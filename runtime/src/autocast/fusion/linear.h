// Linear layers: the bias joins the product, and a loss's gradient is used chunk by chunk.
#pragma once

#include <ATen/core/Tensor.h>

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

class Context;

/// `input.matmul(weights) + bias` as a lazy tensor of the region's type. `bias` may be undefined.
/// The result is undefined if the call cannot be fused.
at::Tensor fused_linear(Context& context, const at::Tensor& input, const at::Tensor& weights,
                        const at::Tensor& bias);

/// An fp32 `addmm` on the CPU as a product and a deferred sum, so that the bias and its gradient
/// cost no pass of their own. Undefined if the call is not such a layer.
at::Tensor with_deferred_bias(Context& context, const OpArguments& arguments);

/// Tries `result += bias`, which is how nn::Linear adds it for an input that is not a matrix.
bool fuse_bias(Context& context, const at::Tensor& result, const at::Tensor& bias);

}  // namespace mezzo::detail::autocast
