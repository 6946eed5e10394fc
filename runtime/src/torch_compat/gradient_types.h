// Note [Gradient types]
// Autograd rounds each gradient to a type that the receiving node records. From LibTorch 2.10 on,
// that type can differ from the tensor's. Before, mezzo overwrites the node's record. A leaf's node
// lives only as long as some graph, so there this is done anew before each backward pass.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "torch_compat/nodes.h"

namespace mezzo::detail::compat {

/// Makes a 16-bit leaf take fp32 gradients.
void widen_gradients(const at::Tensor& leaf);
/// Undoes widen_gradients(), so that the gradient's type follows the tensor's again.
void stop_widening_gradients(const at::Tensor& leaf);
/// Must come before a backward pass from `roots`, for widen_gradients() to hold in it.
void apply_gradient_types(const std::vector<at::Tensor>& roots);

/// The type of the gradient for one of the node's results. Undefined if there is no such result.
c10::ScalarType gradient_type(const Node& node, size_t result);
void set_gradient_type(Node& node, size_t result, c10::ScalarType type);
bool takes_gradient_of(const Node& node, c10::ScalarType type);

}  // namespace mezzo::detail::compat
