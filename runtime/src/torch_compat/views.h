// Tensors over memory that already exists, with no autograd history and no dispatch.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include <utility>

#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::compat {

inline int64_t storage_elements(const at::Tensor& tensor) {
  return static_cast<int64_t>(storage_as_it_is(tensor).nbytes()) / tensor.element_size();
}

inline at::Tensor base_of(const at::Tensor& tensor) {
  return tensor.is_view() ? at::Tensor(tensor._base()) : tensor;
}

/// A trainable leaf, or a view of one: nn::Linear passes `weight.t()`.
inline bool is_weight(const at::Tensor& tensor) {
  const at::Tensor base = base_of(tensor);
  return base.requires_grad() && base.is_leaf();
}

/// An ordinary tensor, even in inference mode.
inline at::Tensor view_of(c10::Storage data, c10::ScalarType type, c10::IntArrayRef sizes,
                          c10::IntArrayRef strides, int64_t offset) {
  const c10::InferenceMode no_inference(false);
  const c10::DispatchKeySet keys(at::TensorOptions(data.device()).computeDispatchKey());
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(std::move(data), keys,
                                                             c10::scalarTypeToTypeMeta(type));
  set_geometry(view, sizes, strides, offset);
  return view;
}

/// Reads `data` with the shape and strides that `tensor` has in its own storage.
inline at::Tensor same_view_of(c10::Storage data, const at::Tensor& tensor, c10::ScalarType type,
                               c10::DispatchKeySet keys) {
  auto view = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, std::move(data), keys,
                                                       c10::scalarTypeToTypeMeta(type));
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  return view;
}

inline at::Tensor same_view_of(c10::Storage data, const at::Tensor& tensor, c10::ScalarType type) {
  return same_view_of(std::move(data), tensor, type, tensor.key_set());
}

inline bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && shares_storage(a, b) && a.sizes() == b.sizes() &&
         a.strides() == b.strides() && a.storage_offset() == b.storage_offset();
}

/// Whether element i of one is in the same place as element i of the other.
inline bool has_same_layout(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() != b.sizes()) return false;
  for (int64_t dimension = 0; dimension < a.dim(); ++dimension) {
    if (a.size(dimension) > 1 && a.stride(dimension) != b.stride(dimension)) return false;
  }
  return true;
}

/// The address of one element of `flat`, or null if `flat` is undefined.
inline void* address_in(const at::Tensor& flat, int64_t element) {
  if (!flat.defined()) return nullptr;
  return static_cast<char*>(flat.data_ptr()) + element * flat.element_size();
}

}  // namespace mezzo::detail::compat
