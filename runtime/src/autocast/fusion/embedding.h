// Embeddings that touch only the rows that they pick, so a 16-bit table is never widened in full.
// The table's mostly zero gradient is not built if it can be added to another, as with tied
// weights.
#pragma once

#include <ATen/core/Tensor.h>

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

class Context;

/// `aten::embedding`, in fp32. Undefined if the call cannot be fused.
at::Tensor fused_embedding(Context& context, const OpArguments& arguments);

/// `table.index({rows})` or `table.index_select(0, rows)`, as where tokens are routed to experts,
/// with an embedding's gradient. Undefined if the call cannot be fused.
at::Tensor fused_row_selection(Context& context, const OpArguments& arguments);

/// Tries `sum += addend`, where `addend` is the lazy gradient of a table.
bool add_scattered_rows(const at::Tensor& sum, const at::Tensor& addend);

/// Whether autograd itself is computing `sum + addend`, and nothing will read `sum` again. It adds
/// out of place to any view, such as the gradient that comes through nn::Linear's `weight.t()`.
bool is_spent_gradient(const at::Tensor& sum);

bool is_in_embedding_backward();

}  // namespace mezzo::detail::autocast
