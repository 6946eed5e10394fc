// Shards are cut in the order of a parameter's memory, so its gradient and optimizer state must
// have the same layout.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_strided.h>

#include "env/backends.h"
#include "torch_compat/views.h"

namespace mezzo::detail::zero {

/// Whether the kernels can take `tensor` as one run of fp32 or 16-bit elements.
inline bool can_be_flattened(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_neg() &&
         (tensor.scalar_type() == c10::kFloat || env::is_16_bit(tensor.scalar_type())) &&
         env::has_kernels(tensor.device()) && tensor.is_non_overlapping_and_dense();
}

/// A flat alias of such a tensor, outside autograd.
inline at::Tensor flat_view(const at::Tensor& tensor) {
  return tensor.variable_data().as_strided({tensor.numel()}, {1});
}

/// `values` as an ordinary fp32 tensor with the layout of `parameter`. It copies only if it must.
inline at::Tensor in_layout_of(const at::Tensor& parameter, const at::Tensor& values,
                               c10::Device device) {
  if (env::is_flat_fp32(values, device) && compat::has_same_layout(values, parameter))
    return values;
  return at::empty_strided(parameter.sizes(), parameter.strides(),
                           at::TensorOptions(c10::kFloat).device(device))
      .copy_(values.to_dense());
}

}  // namespace mezzo::detail::zero
