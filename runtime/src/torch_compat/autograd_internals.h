// What mezzo does to autograd's records that LibTorch has no public call for.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/graph_task.h>

#include <functional>

#include "torch_compat/nodes.h"

namespace mezzo::detail::compat {

Edge gradient_edge(const at::Tensor& tensor);
/// Gives `tensor` the history of `other`.
void share_history(const at::Tensor& tensor, const at::Tensor& other);
/// The node that adds to a leaf's gradient. Null unless some live graph leads to it.
NodePointer accumulator_of(const at::Tensor& leaf);

/// Makes `alias` a leaf that autograd takes for `parameter` itself.
void share_gradient(const at::Tensor& alias, const at::Tensor& parameter);
/// Makes autograd take a write to `tensor` for a write to `copy` too.
void share_version(const at::Tensor& copy, const at::Tensor& tensor);
/// Registers the tensor hooks of `alias` on `parameter`.
void move_hooks(const at::Tensor& alias, const at::Tensor& parameter);
/// Calls `hook` whenever a backward pass has added to the leaf's gradient.
void after_each_gradient(const at::Tensor& leaf, std::function<void(const at::Tensor&)> hook);

/// Tells a parameter from an activation. Even a frozen parameter has autograd metadata, whereas an
/// activation has none, or has a history.
bool looks_like_parameter(const at::Tensor& tensor);

/// Tells one backward pass from another. It is -1 on a thread that is running none.
inline int current_graph_task() { return torch::autograd::get_current_graph_task_id(); }
inline bool is_in_backward_pass() { return current_graph_task() != -1; }

}  // namespace mezzo::detail::compat
