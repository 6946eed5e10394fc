// Tensors over memory that already exists, with no autograd history and no dispatch.
#pragma once

#include <ATen/core/Tensor.h>

#include <utility>

namespace mezzo::detail {

inline int64_t storage_elements(const at::Tensor& tensor) {
  return static_cast<int64_t>(tensor.storage().nbytes()) / tensor.element_size();
}

/// Reads `data` with the shape and strides that `tensor` has in its own storage.
inline at::Tensor same_view_of(c10::Storage data, const at::Tensor& tensor, c10::ScalarType type) {
  auto view = at::detail::make_tensor<c10::TensorImpl>(
      c10::TensorImpl::VIEW, std::move(data), tensor.key_set(), c10::scalarTypeToTypeMeta(type));
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  return view;
}

inline bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.is_alias_of(b) && a.sizes() == b.sizes() &&
         a.strides() == b.strides() && a.storage_offset() == b.storage_offset();
}

}  // namespace mezzo::detail
