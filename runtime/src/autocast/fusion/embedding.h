// Embeddings that touch only the rows that they pick. A 16-bit table is not widened as a whole. Its
// gradient is mostly zeros, and need not be made if there is another to add to, as for a tied one.
#pragma once

#include <ATen/core/Tensor.h>

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

class Context;

/// `aten::embedding`, in fp32. Undefined if the case is LibTorch's.
at::Tensor fused_embedding(Context& context, const OpArguments& arguments);

/// Tries `sum += addend`, where that is the deferred gradient of a table.
bool add_scattered_rows(const at::Tensor& sum, const at::Tensor& addend);

/// Whether `sum + addend` is autograd's own, and nothing will read `sum` again. Autograd adds out
/// of place to any view, such as the gradient that comes back through nn::Linear's `weight.t()`.
bool is_spent_gradient(const at::Tensor& sum);

}  // namespace mezzo::detail::autocast
