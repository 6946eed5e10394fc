#include "session/optimizer_states.h"

#include "mezzo/error.h"
#include "optim/parameters.h"
#include "params/model_registry.h"
#include "session/context.h"

namespace mezzo::detail::session {

const std::shared_ptr<OptimizerState>& OptimizerStates::of(
    const torch::optim::Optimizer& optimizer) {
  std::shared_ptr<OptimizerState>& state = states_[optim::first_parameter_of(optimizer)];
  if (!state)
    state = std::make_shared<OptimizerState>(OptimizerState{++count_, {}, LrScheduler(config_)});
  return state;
}

// One change of optimizer is a rebuild or a new phase. Two close together are a shared parameter.
std::vector<at::Tensor> OptimizerStates::hold(const std::vector<at::Tensor>& parameters,
                                              const torch::optim::Optimizer& optimizer) {
  const int64_t steps = config_.batch.accumulation_steps;
  const std::shared_ptr<OptimizerState>& state = of(optimizer);
  std::vector<at::Tensor> taken_over;
  for (size_t i = 0; i < parameters.size(); ++i) {
    Holder& holder = holders_[parameters[i]];
    if (holder.steps_held) ++*holder.steps_held;
    const bool matters = steps > 1 || holder.state == state;
    if (holder.optimizer != nullptr && holder.optimizer != &optimizer && matters) {
      if (holder.steps_held && *holder.steps_held <= steps) {
        throw Error(params::describe_parameter(context_, parameters[i], i) +
                    " is in two optimizers that take turns, and the accumulation or schedule in " +
                    config_.name +
                    " cannot tell their steps apart.\nGive each optimizer a mezzo::Engine, or "
                    "remove gradient_accumulation_steps and scheduler.");
      }
      holder.steps_held = 0;
    }
    if (holder.state && holder.state != state) taken_over.push_back(parameters[i]);
    holder.state = state;
    holder.optimizer = &optimizer;
  }
  return taken_over;
}

OptimizerState* OptimizerStates::holder_of(const at::Tensor& parameter) {
  const Holder* holder = holders_.find(parameter);
  return holder != nullptr ? holder->state.get() : nullptr;
}

std::vector<at::Tensor> OptimizerStates::held_by(const OptimizerState& state) {
  std::vector<at::Tensor> parameters;
  holders_.for_each([&](const at::Tensor& parameter, const Holder& holder) {
    if (holder.state.get() == &state) parameters.push_back(parameter);
  });
  return parameters;
}

}  // namespace mezzo::detail::session
