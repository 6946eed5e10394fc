// Which tensors the fused ops take, and how their kernels see them.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/InferenceMode.h>

#include "autocast/fusion/lazy_tensor.h"
#include "env/backends.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::autocast {

/// LibTorch 2.13 dropped named tensors.
template <class Tensor>
auto has_names(const Tensor& tensor, int /*preferred*/) -> decltype(tensor.has_names()) {
  return tensor.has_names();
}
inline bool has_names(const at::Tensor& /*tensor*/, int64_t /*otherwise*/) { return false; }

/// Whether `tensor` is no more than a view of memory that the kernels can reach.
inline bool is_ordinary_view(const at::Tensor& tensor) {
  return env::has_kernels(tensor.device()) && tensor.layout() == c10::kStrided &&
         !tensor.is_nested() && !tensor.is_neg() && !tensor._is_zerotensor() &&
         !has_names(tensor, 0) && !at::isTensorSubclassLike(tensor);
}

/// Whether `tensor` is plain fp32 or 16-bit data on `device`, outside tracing and inference mode.
inline bool can_fuse(const at::Tensor& tensor, c10::Device device) {
  return tensor.defined() && tensor.device() == device && is_ordinary_view(tensor) &&
         (tensor.scalar_type() == c10::kFloat || env::is_16_bit(tensor.scalar_type())) &&
         !tensor.is_inference() && !compat::is_proxy(tensor) &&
         !tensor._fw_grad(/*level=*/0).defined() && !c10::InferenceMode::is_enabled() &&
         !compat::is_tracing();
}

inline bool can_fuse(const at::Tensor& tensor) {
  return tensor.defined() && can_fuse(tensor, tensor.device());
}

/// False for a tensor from `from_blob`, whose memory the program may free or reuse at any time.
inline bool owns_memory(const at::Tensor& tensor) {
  return compat::storage_as_it_is(tensor).resizable() || any_expression_of(tensor);
}

/// Whether `tensor` is a parameter or the program's data, or a view of one, and not an op's result.
inline bool is_leaf_or_view(const at::Tensor& tensor) {
  return tensor.is_view() ? tensor._base().is_leaf() : tensor.is_leaf();
}

/// Undefined for an optional argument that was left out.
inline at::Tensor tensor_in(const c10::IValue& argument) {
  return argument.isTensor() ? argument.toTensor() : at::Tensor();
}

inline bool has_whole_rows(const at::Tensor& matrix) {
  return matrix.stride(1) == 1 || matrix.size(1) == 1;
}

/// `tensor` as a matrix that rows_of() takes, which is a copy only if it must be.
inline at::Tensor as_matrix(const at::Tensor& tensor, int64_t columns) {
  const at::Tensor matrix = tensor.reshape({-1, columns});
  return has_whole_rows(matrix) && !matrix.is_neg() && !matrix._is_zerotensor()
             ? matrix
             : matrix.clone(c10::MemoryFormat::Contiguous);
}

inline kernels::Rows rows_of(const at::Tensor& matrix) {
  TORCH_INTERNAL_ASSERT(has_whole_rows(matrix));
  return {matrix.const_data_ptr(), env::kernel_type(matrix.scalar_type()), matrix.size(0),
          matrix.size(1), matrix.stride(0)};
}

inline kernels::RowsOut rows_into(const at::Tensor& contiguous) {
  return {contiguous.mutable_data_ptr(), env::kernel_type(contiguous.scalar_type())};
}

/// Null if `vector` is undefined.
inline const float* floats_in(const at::Tensor& vector) {
  return vector.defined() ? vector.const_data_ptr<float>() : nullptr;
}

}  // namespace mezzo::detail::autocast
