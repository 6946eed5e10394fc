#pragma once

#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <initializer_list>
#include <utility>
#include <vector>

#include "torch_compat/autograd_internals.h"
#include "torch_compat/nodes.h"

namespace mezzo::detail::compat {

/// The base of mezzo's own nodes, which keep tensors as LibTorch's do.
class SavingNode : public Node {
 public:
  void save(std::initializer_list<at::Tensor> tensors) {
    saved_.reserve(tensors.size());
    for (const at::Tensor& tensor : tensors) saved_.emplace_back(tensor, /*is_output=*/false);
  }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (torch::autograd::SavedVariable& each : saved_) each.reset_data();
  }

  /// Whether no other op has used its result, and the program has no hook on it.
  bool is_unobserved() {
    return !has_parent_ && tensor_pre_hooks().empty() && retains_grad_hooks().empty();
  }

 protected:
  /// Throws if one has been written or freed since.
  std::vector<at::Tensor> saved_tensors() {
    const std::lock_guard lock(mutex_);
    std::vector<at::Tensor> tensors;
    tensors.reserve(saved_.size());
    for (const torch::autograd::SavedVariable& each : saved_) tensors.push_back(each.unpack());
    return tensors;
  }

  size_t input_count() const { return num_outputs(); }
  bool wants(size_t input) const { return task_should_compute_output(input); }
  void set_input(size_t input, const at::Tensor& tensor) {
    set_next_edge(input, gradient_edge(tensor));
  }

 private:
  std::vector<torch::autograd::SavedVariable> saved_;
};

/// Makes a new `Backward` the history of `result`.
template <class Backward, class... Arguments>
Backward& record(const at::Tensor& result, const std::vector<at::Tensor>& inputs,
                 Arguments&&... arguments) {
  const NodePointer node = make_node<Backward>(std::forward<Arguments>(arguments)...);
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  torch::autograd::set_history(result, node);
  return static_cast<Backward&>(*node);
}

}  // namespace mezzo::detail::compat
