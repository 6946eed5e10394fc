// After a few calls TorchScript differentiates a graph itself, above the casts that a region makes.
// Its backward then meets 16-bit and fp32 tensors in one op, so it runs under the rules of fp32.
#pragma once

namespace torch::autograd {
struct Node;
}  // namespace torch::autograd

namespace mezzo::detail::compat {

bool is_scripted_backward(const torch::autograd::Node& node);

/// Whether this thread is running such a node.
bool in_scripted_backward();

}  // namespace mezzo::detail::compat
