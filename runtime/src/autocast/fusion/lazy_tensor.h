// Note [Lazy tensors]
// A fusion needs to know how a value will be used, which is unknown when its op is called. So some
// ops return a *lazy* tensor: it has its usual type, shape and history, but an *expression* in
// place of memory. An op that can use the expression does so (consumers.cpp). Any other op, or a
// request for the pointer, *materializes* the tensor: it computes the values, and the tensor then
// acts like any other. Its views are lazy too, and so can gradients be, so hooks miss nothing.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <memory>

#include "autocast/fusion/expression.h"

namespace mezzo::detail::autocast {

/// `strides` must describe a dense tensor. Empty strides mean a contiguous one.
at::Tensor make_lazy(std::shared_ptr<Expression> expression, const at::TensorOptions& options,
                     c10::IntArrayRef sizes, c10::IntArrayRef strides = {});

/// The tensor's expression. Null unless it is lazy and the current stream may read the inputs.
std::shared_ptr<Expression> any_expression_of(const at::Tensor& tensor);

template <class Kind>
std::shared_ptr<Kind> expression_of(const at::Tensor& tensor) {
  return std::dynamic_pointer_cast<Kind>(any_expression_of(tensor));
}

/// The tensor's expression, if that is a `Kind` and the tensor covers its full matrix. The rows may
/// be split over several leading dimensions. Null otherwise.
template <class Kind>
std::shared_ptr<Kind> matrix_expression_of(const at::Tensor& tensor) {
  const std::shared_ptr<Kind> expression = expression_of<Kind>(tensor);
  const bool is_full = expression && tensor.dim() > 0 && tensor.is_contiguous() &&
                       tensor.size(-1) == expression->columns() &&
                       tensor.numel() == expression->rows() * expression->columns();
  return is_full ? expression : nullptr;
}

/// `tensor.to(type)` with no history. A lazy `tensor` is not materialized. The result may then be
/// lazy too, and all of `tensor`'s views share it, so it must not be written.
at::Tensor values_as(const at::Tensor& tensor, c10::ScalarType type);

/// Replaces the expression that a lazy tensor and its aliases share.
void set_expression(const at::Tensor& tensor, std::shared_ptr<Expression> expression);

/// Computes a lazy tensor's values. Does nothing to an ordinary tensor.
void materialize(const at::Tensor& tensor);

/// Whether more than `harmless` other tensors share the tensor's memory. It materializes nothing.
bool has_aliases(const at::Tensor& tensor, size_t harmless = 0);

}  // namespace mezzo::detail::autocast
