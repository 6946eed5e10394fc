// fp32 values of 16-bit tensors, with gradients that reach a 16-bit weight without being rounded.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail {

at::Tensor to_fp32(const at::Tensor& low);

}  // namespace mezzo::detail
