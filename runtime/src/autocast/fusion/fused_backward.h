// What the fused ops' autograd nodes share.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <initializer_list>
#include <vector>

#include "torch_compat/nodes.h"

namespace mezzo::detail::autocast {

using torch::autograd::variable_list;

/// The node of an op with one result.
class FusedBackward : public torch::autograd::Node {
 public:
  void save(std::initializer_list<at::Tensor> tensors);
  void release_variables() override;

 protected:
  virtual variable_list gradients(const at::Tensor& of_result, const variable_list& saved) = 0;
  /// Computes the same gradients with LibTorch's own ops, so that they can be differentiated again.
  virtual variable_list gradients_with_graph(const at::Tensor& of_result,
                                             const variable_list& saved) = 0;

 private:
  variable_list apply(variable_list&& of_results) final;

  std::vector<torch::autograd::SavedVariable> saved_;
};

/// Whether autograd would record an op on these. Some may be undefined.
bool is_recorded(std::initializer_list<at::Tensor> inputs);

/// Makes a new `Backward` the history of `result`.
template <class Backward, class... Arguments>
Backward& record(const at::Tensor& result, const variable_list& inputs, Arguments&&... arguments) {
  const compat::NodePointer node =
      compat::make_node<Backward>(std::forward<Arguments>(arguments)...);
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  torch::autograd::set_history(result, node);
  return static_cast<Backward&>(*node);
}

/// The gradients of `formula(inputs)`, with their graph.
variable_list differentiate(c10::function_ref<at::Tensor(const variable_list&)> formula,
                            variable_list inputs, const at::Tensor& of_result);

}  // namespace mezzo::detail::autocast
