// Runs attention that is written by hand as LibTorch's fused attention. See scores.h.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::autocast {

class Context;

/// `probabilities.matmul(values)`, in the region's type. Undefined if the call cannot be fused.
at::Tensor fused_attention(Context& context, const at::Tensor& probabilities,
                           const at::Tensor& values);

}  // namespace mezzo::detail::autocast
