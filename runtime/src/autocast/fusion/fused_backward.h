// What the fused ops' autograd nodes share.
#pragma once

#include <c10/util/FunctionRef.h>

#include <initializer_list>
#include <vector>

#include "torch_compat/saving_node.h"

namespace mezzo::detail::autocast {

using compat::record;
using torch::autograd::variable_list;

/// The node of an op with one result.
class FusedBackward : public compat::SavingNode {
 protected:
  virtual variable_list gradients(const at::Tensor& of_result, const variable_list& saved) = 0;
  /// Computes the same gradients with LibTorch's own ops, so that they can be differentiated again.
  virtual variable_list gradients_with_graph(const at::Tensor& of_result,
                                             const variable_list& saved) = 0;

 private:
  variable_list apply(variable_list&& of_results) final;
};

/// Whether autograd would record an op on these. Some may be undefined.
bool is_recorded(std::initializer_list<at::Tensor> inputs);

/// The gradients of `formula(inputs)`, with their graph.
variable_list differentiate(c10::function_ref<at::Tensor(const variable_list&)> formula,
                            variable_list inputs, const at::Tensor& of_result);

}  // namespace mezzo::detail::autocast
