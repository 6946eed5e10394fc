// fp32 values of 16-bit tensors. A 16-bit weight gives its master's, and gets its gradient
// unrounded.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::autocast {

class Context;

/// A sharded weight's master must be gathered, which is worth it for a product.
enum class Shards { rounded, exact };

at::Tensor to_fp32(Context& context, const at::Tensor& low, Shards shards = Shards::rounded);

}  // namespace mezzo::detail::autocast
