// Note [Lazy tensors]
// A fusion needs to know what a value is for, and an op's caller has not said so yet. So some ops
// return a *deferred* tensor: it has its usual type, shape and history, but a *recipe* in place of
// memory. An op that can use the recipe does (consumers.cpp). Any other op, or a request for its
// pointer, *settles* it: the values are computed, and from then on it acts as any other. Its
// views are deferred with it, and gradients travel the same way, so hooks miss nothing.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <memory>

#include "autocast/fusion/expression.h"

namespace mezzo::detail::autocast {

/// `strides` are those of a dense tensor. If empty, it is contiguous.
at::Tensor make_lazy(std::shared_ptr<Expression> expression, const at::TensorOptions& options,
                     c10::IntArrayRef sizes, c10::IntArrayRef strides = {});

/// Null unless `tensor` is deferred, and the current stream may read its recipe's inputs.
std::shared_ptr<Expression> any_expression_of(const at::Tensor& tensor);

template <class Kind>
std::shared_ptr<Kind> expression_of(const at::Tensor& tensor) {
  return std::dynamic_pointer_cast<Kind>(any_expression_of(tensor));
}

/// Null unless `tensor` is all of a `Kind`'s matrix, as rows that may be grouped in any way.
template <class Kind>
std::shared_ptr<Kind> matrix_expression_of(const at::Tensor& tensor) {
  const std::shared_ptr<Kind> expression = expression_of<Kind>(tensor);
  const bool is_whole = expression && tensor.dim() > 0 && tensor.is_contiguous() &&
                        tensor.size(-1) == expression->columns() &&
                        tensor.numel() == expression->rows() * expression->columns();
  return is_whole ? expression : nullptr;
}

/// `tensor.to(type)` with no history, and with no pass over `tensor` if it is deferred. Then the
/// result may be deferred too, and all of `tensor`'s views share it, so it must not be written.
at::Tensor values_as(const at::Tensor& tensor, c10::ScalarType type);

/// Does nothing to an ordinary tensor.
void materialize(const at::Tensor& tensor);

/// Whether another tensor shares its memory, beside `harmless` ones. It settles nothing.
bool has_aliases(const at::Tensor& tensor, size_t harmless = 0);

}  // namespace mezzo::detail::autocast
