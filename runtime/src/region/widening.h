// fp32 values of 16-bit tensors, with gradients that reach a 16-bit weight without being rounded.
#pragma once

#include <ATen/core/Tensor.h>

#include "region/op_arguments.h"

namespace mezzo::detail {

at::Tensor to_fp32(const at::Tensor& low);

/// `aten::embedding` on a 16-bit table. Only the rows that it picks are widened.
at::Tensor embedding_in_fp32(const OpArguments& arguments);

}  // namespace mezzo::detail
