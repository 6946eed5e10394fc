#include "torch_compat/scripted_backward.h"

#include <torch/csrc/autograd/function.h>

#include <cstring>
#include <typeinfo>

namespace mezzo::detail::compat {

// LibTorch declares the class in no header.
bool is_scripted_backward(const torch::autograd::Node& node) {
  return std::strstr(typeid(node).name(), "DifferentiableGraphBackward") != nullptr;
}

bool in_scripted_backward() {
  const auto node = torch::autograd::get_current_node();
  return node != nullptr && is_scripted_backward(*node);
}

}  // namespace mezzo::detail::compat
