#include <ATen/ops/where.h>
#include <torch/optim/serialize.h>

#include <memory>
#include <utility>

#include "mezzo/optim.h"
#include "optim/archive_field.h"
#include "optim/groups.h"
#include "optim/new_state.h"
#include "optim/option_checks.h"
#include "optim/step_in_ops.h"

namespace mezzo::optim {
namespace {

template <class Archive, class Options>
void archive_lion_options(Archive& archive, Options& options) {
  detail::optim::archive_field(archive, "lr", options.lr());
  detail::optim::archive_field(archive, "betas", options.betas());
  detail::optim::archive_field(archive, "weight_decay", options.weight_decay());
}

template <class Archive, class State>
void archive_lion_state(Archive& archive, State& state) {
  detail::optim::archive_field(archive, "exp_avg", state.exp_avg());
}

void lion_update(const LionOptions& options, LionParamState& state, at::Tensor& parameter,
                 const at::Tensor& gradient) {
  const auto [beta1, beta2] = options.betas();
  const at::Tensor mix = state.exp_avg().mul(beta1).add_(gradient, 1 - beta1);
  // LibTorch's sign of NaN is 0, which would freeze the weight unseen.
  const at::Tensor direction = at::where(mix.isnan(), mix, mix.sign());
  parameter.mul_(1 - options.lr() * options.weight_decay()).sub_(direction, options.lr());
  state.exp_avg().mul_(beta2).add_(gradient, 1 - beta2);
}

}  // namespace

void LionOptions::serialize(torch::serialize::InputArchive& archive) {
  archive_lion_options(archive, *this);
}

void LionOptions::serialize(torch::serialize::OutputArchive& archive) const {
  archive_lion_options(archive, *this);
}

void LionParamState::serialize(torch::serialize::InputArchive& archive) {
  archive_lion_state(archive, *this);
}

void LionParamState::serialize(torch::serialize::OutputArchive& archive) const {
  archive_lion_state(archive, *this);
}

Lion::Lion(const std::vector<torch::optim::OptimizerParamGroup>& groups, const LionOptions& options)
    : Optimizer(std::vector<torch::optim::OptimizerParamGroup>(),
                std::make_unique<LionOptions>(options)) {
  for (const auto& group : groups) add_param_group(group);
}

Lion::Lion(std::vector<at::Tensor> weights, const LionOptions& options)
    : Lion({torch::optim::OptimizerParamGroup(std::move(weights))}, options) {}

void Lion::add_param_group(const torch::optim::OptimizerParamGroup& group) {
  const detail::optim::OptionChecks check("Lion");
  const auto& chosen =
      check.options_of<LionOptions>(group.has_options() ? group.options() : defaults());
  check.at_least("lr", chosen.lr(), 0);
  check.betas(chosen.betas());
  check.at_least("weight_decay", chosen.weight_decay(), 0);
  detail::optim::add_group(*this, group);
}

at::Tensor Lion::step(LossClosure closure) {
  const auto new_state = [](const LionOptions& /*options*/, const at::Tensor& parameter) {
    return detail::optim::new_lion_state(parameter);
  };
  return detail::optim::step_in_ops<LionOptions, LionParamState>(*this, "Lion", closure, new_state,
                                                                 lion_update);
}

void Lion::save(torch::serialize::OutputArchive& archive) const {
  torch::optim::serialize<LionParamState, LionOptions>(archive, *this);
}

void Lion::load(torch::serialize::InputArchive& archive) {
  torch::optim::serialize<LionParamState, LionOptions>(archive, *this);
}

}  // namespace mezzo::optim
