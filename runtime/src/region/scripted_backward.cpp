#include "region/scripted_backward.h"

#include <torch/csrc/autograd/function.h>

#include <cstring>
#include <typeinfo>

#include "region/region.h"

namespace mezzo::detail {

// LibTorch declares the class in no header.
bool is_scripted_backward(const torch::autograd::Node& node) {
  return std::strstr(typeid(node).name(), "DifferentiableGraphBackward") != nullptr;
}

bool in_scripted_backward() {
  const auto node = torch::autograd::get_current_node();
  return node != nullptr && is_scripted_backward(*node);
}

ScriptedBackwardScope::ScriptedBackwardScope(bool has_scripted_nodes) {
  if (!has_scripted_nodes) return;
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  keys_.emplace(keys.included_.add(kRegionKey), keys.excluded_.remove(kRegionKey));
}

}  // namespace mezzo::detail
