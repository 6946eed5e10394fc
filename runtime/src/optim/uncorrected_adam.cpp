#include "optim/uncorrected_adam.h"

#include <type_traits>

#include "optim/new_state.h"
#include "optim/step_in_ops.h"

namespace mezzo::detail::optim {
namespace {

template <class Options, class State>
void uncorrected_update(const Options& options, State& state, at::Tensor& parameter,
                        const at::Tensor& loss_gradient) {
  constexpr bool kDecoupled = std::is_same_v<Options, torch::optim::AdamWOptions>;
  const double decay = options.weight_decay();
  const at::Tensor gradient =
      kDecoupled || decay == 0 ? loss_gradient : loss_gradient.add(parameter, decay);
  if (kDecoupled) parameter.mul_(1 - options.lr() * decay);
  const auto [beta1, beta2] = options.betas();
  ++state.step();
  state.exp_avg().mul_(beta1).add_(gradient, 1 - beta1);
  at::Tensor variance = state.exp_avg_sq().mul_(beta2).addcmul_(gradient, gradient, 1 - beta2);
  if (options.amsgrad()) variance = state.max_exp_avg_sq().clamp_min_(variance);
  parameter.addcdiv_(state.exp_avg(), variance.sqrt().add_(options.eps()), -options.lr());
}

template <class Options, class State>
at::Tensor uncorrected_step(torch::optim::Optimizer& optimizer, const char* name,
                            const torch::optim::Optimizer::LossClosure& closure) {
  return step_in_ops<Options, State>(optimizer, name, closure, new_adam_state<State, Options>,
                                     uncorrected_update<Options, State>);
}

}  // namespace

at::Tensor UncorrectedAdam::step(LossClosure closure) {
  return uncorrected_step<torch::optim::AdamOptions, torch::optim::AdamParamState>(*this, "Adam",
                                                                                   closure);
}

at::Tensor UncorrectedAdamW::step(LossClosure closure) {
  return uncorrected_step<torch::optim::AdamWOptions, torch::optim::AdamWParamState>(*this, "AdamW",
                                                                                     closure);
}

}  // namespace mezzo::detail::optim
