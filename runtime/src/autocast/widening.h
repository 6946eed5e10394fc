// Casts to fp32. A 16-bit weight gives its master's values, and receives its gradient unrounded.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::autocast {

class Context;

/// Which values a sharded weight gives. `exact` gathers its master from the other ranks, which is
/// worth the cost for a matrix product.
enum class Shards { rounded, exact };

at::Tensor to_fp32(Context& context, const at::Tensor& low, Shards shards = Shards::rounded);

}  // namespace mezzo::detail::autocast
