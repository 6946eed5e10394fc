#pragma once

#include <ATen/core/grad_mode.h>
#include <torch/optim/optimizer.h>

#include <string>

#include "mezzo/error.h"
#include "optim/option_checks.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::optim {

/// The loop of an unfused `step()`. It calls `update(options, state, parameter, dense_gradient)`
/// for each parameter that has a gradient. Missing state comes from
/// `new_state(options, parameter)`.
template <class Options, class State, class NewState, class Update>
at::Tensor step_in_ops(torch::optim::Optimizer& optimizer, const char* name,
                       const torch::optim::Optimizer::LossClosure& closure, NewState new_state,
                       Update update) {
  at::Tensor loss;
  if (closure) {
    const at::AutoGradMode with_gradients(true);
    loss = closure();
  }
  const at::NoGradGuard no_gradients;
  for (auto& group : optimizer.param_groups()) {
    const auto& options = OptionChecks(name).options_of<Options>(group.options());
    for (at::Tensor& parameter : group.params()) {
      const at::Tensor& gradient = parameter.grad();
      if (!gradient.defined()) continue;
      if (parameter.is_complex()) {
        throw Error(std::string(name) +
                    ": a parameter is complex. Keep its two parts in a real tensor.");
      }
      auto& slot = optimizer.state()[compat::identity_of(parameter)];
      if (!slot) slot = new_state(options, parameter);
      update(options, dynamic_cast<State&>(*slot), parameter,
             gradient.layout() == c10::kStrided ? gradient : gradient.to_dense());
    }
  }
  return loss;
}

}  // namespace mezzo::detail::optim
