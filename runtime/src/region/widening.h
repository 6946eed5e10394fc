// fp32 values of 16-bit tensors. A 16-bit weight gives its master's, and gets its gradient
// unrounded.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail {

at::Tensor to_fp32(const at::Tensor& low);

}  // namespace mezzo::detail
