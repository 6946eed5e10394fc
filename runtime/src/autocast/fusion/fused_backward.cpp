#include "autocast/fusion/fused_backward.h"

#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "autocast/fusion/lazy_tensor.h"
#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::autocast {
namespace {

bool wants_gradient(const at::Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

}  // namespace

variable_list FusedBackward::apply(variable_list&& of_results) {
  const at::Tensor of_result = std::move(of_results.front());
  if (!of_result.defined()) return variable_list(input_count());
  const variable_list saved = saved_tensors();
  const compat::ExcludeKeys no_autocast(c10::autocast_dispatch_keyset);
  return c10::GradMode::is_enabled() ? gradients_with_graph(of_result, saved)
                                     : gradients(of_result, saved);
}

bool is_recorded(std::initializer_list<at::Tensor> inputs) {
  return c10::GradMode::is_enabled() && std::any_of(inputs.begin(), inputs.end(), wants_gradient);
}

variable_list differentiate(c10::function_ref<at::Tensor(const variable_list&)> formula,
                            variable_list inputs, const at::Tensor& of_result) {
  // Asking for the gradients of the inputs themselves would run their hooks twice.
  variable_list aliases;
  for (at::Tensor& input : inputs) {
    materialize(input);
    if (wants_gradient(input)) aliases.push_back(input = input.alias());
  }
  const auto unfused_result = [&] {
    const compat::ExcludeKeys plain_ops(compat::kLazyKey);
    return formula(inputs);
  };
  const variable_list found = torch::autograd::grad({unfused_result()}, aliases, {of_result},
                                                    /*retain_graph=*/true, /*create_graph=*/true);
  auto next = found.begin();
  for (at::Tensor& input : inputs) input = wants_gradient(input) ? *next++ : at::Tensor();
  return inputs;
}

}  // namespace mezzo::detail::autocast
