#include "session/optimizer_states.h"

#include <algorithm>

#include "mezzo/error.h"
#include "optim/parameters.h"
#include "params/param_registry.h"
#include "params/param_state.h"
#include "session/context.h"

namespace mezzo::detail::session {

const std::shared_ptr<OptimizerState>& OptimizerStates::of(
    const torch::optim::Optimizer& optimizer) {
  std::shared_ptr<OptimizerState>& state =
      context_.training(optim::first_parameter_of(optimizer)).optimizer_state;
  if (state) return state;
  const auto is_over = [](const std::shared_ptr<OptimizerState>& each) {
    return each.use_count() == 1 && each->progress.pending_steps == 0;
  };
  all_.erase(std::remove_if(all_.begin(), all_.end(), is_over), all_.end());
  state = std::make_shared<OptimizerState>(OptimizerState{++count_, {}, LrScheduler(config_)});
  all_.push_back(state);
  return state;
}

// A parameter changes optimizer once if that is rebuilt or a new phase begins. Two changes close
// together mean that two optimizers share it.
std::vector<at::Tensor> OptimizerStates::hold(const std::vector<at::Tensor>& parameters,
                                              const torch::optim::Optimizer& optimizer) {
  const int64_t steps = config_.batch.accumulation_steps;
  const std::shared_ptr<OptimizerState>& state = of(optimizer);
  std::vector<at::Tensor> taken_over;
  for (size_t i = 0; i < parameters.size(); ++i) {
    params::LastOptimizer& holder = context_.training(parameters[i]).last_optimizer;
    if (holder.steps_held) ++*holder.steps_held;
    const bool matters = steps > 1 || holder.state == state;
    if (holder.address != nullptr && holder.address != &optimizer && matters) {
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
    holder.address = &optimizer;
  }
  return taken_over;
}

void OptimizerStates::forget_turns(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : optim::distinct(parameters)) {
    params::LastOptimizer& holder = context_.training(parameter).last_optimizer;
    holder.address = nullptr;
    holder.steps_held.reset();
  }
}

void OptimizerStates::renumber(OptimizerState& state, int number) {
  state.number = number;
  count_ = std::max(count_, number);
}

OptimizerState* OptimizerStates::holder_of(const at::Tensor& parameter) {
  const params::TrainingState* training = context_.find_training(parameter);
  return training != nullptr ? training->last_optimizer.state.get() : nullptr;
}

std::vector<at::Tensor> OptimizerStates::held_by(const OptimizerState& state) {
  std::vector<at::Tensor> parameters;
  for (const auto& [parameter, known] : context_.params.all()) {
    if (holder_of(parameter) == &state) parameters.push_back(parameter);
  }
  return parameters;
}

}  // namespace mezzo::detail::session
