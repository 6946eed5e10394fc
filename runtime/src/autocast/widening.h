// Casts to fp32. A 16-bit weight gives its master's values, and receives its gradient unrounded.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::autocast {

class Context;

at::Tensor to_fp32(Context& context, const at::Tensor& low);

}  // namespace mezzo::detail::autocast
