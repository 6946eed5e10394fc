#include <torch/optim/serialize.h>

#include <cmath>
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
void archive_lamb_options(Archive& archive, Options& options) {
  detail::optim::archive_field(archive, "lr", options.lr());
  detail::optim::archive_field(archive, "betas", options.betas());
  detail::optim::archive_field(archive, "eps", options.eps());
  detail::optim::archive_field(archive, "weight_decay", options.weight_decay());
  detail::optim::archive_field(archive, "bias_correction", options.bias_correction());
  detail::optim::archive_field(archive, "max_coeff", options.max_coeff());
  detail::optim::archive_field(archive, "min_coeff", options.min_coeff());
  detail::optim::archive_field(archive, "eps_inside_sqrt", options.eps_inside_sqrt());
}

template <class Archive, class State>
void archive_lamb_state(Archive& archive, State& state) {
  detail::optim::archive_field(archive, "step", state.step());
  detail::optim::archive_field(archive, "exp_avg", state.exp_avg());
  detail::optim::archive_field(archive, "exp_avg_sq", state.exp_avg_sq());
}

at::Tensor trust_ratio(const LambOptions& options, const at::Tensor& parameter,
                       const at::Tensor& direction) {
  const at::Tensor weight_norm = parameter.norm();
  const at::Tensor direction_norm = direction.norm();
  return weight_norm.div(direction_norm)
      .clamp_(options.min_coeff(), options.max_coeff())
      .masked_fill_(weight_norm.eq(0).logical_or_(direction_norm.eq(0)), 1);
}

void lamb_update(const LambOptions& options, LambParamState& state, at::Tensor& parameter,
                 const at::Tensor& gradient) {
  const auto [beta1, beta2] = options.betas();
  const auto step = static_cast<double>(++state.step());
  state.exp_avg().mul_(beta1).add_(gradient, 1 - beta1);
  state.exp_avg_sq().mul_(beta2).addcmul_(gradient, gradient, 1 - beta2);
  const at::Tensor direction = state.exp_avg().div(
      options.eps_inside_sqrt() ? state.exp_avg_sq().add(options.eps()).sqrt_()
                                : state.exp_avg_sq().sqrt().add_(options.eps()));
  if (options.weight_decay() != 0) direction.add_(parameter, options.weight_decay());
  double rate = options.lr();
  if (options.bias_correction()) {
    rate *= std::sqrt(1 - std::pow(beta2, step)) / (1 - std::pow(beta1, step));
  }
  parameter.addcmul_(direction, trust_ratio(options, parameter, direction), -rate);
}

}  // namespace

void LambOptions::serialize(torch::serialize::InputArchive& archive) {
  archive_lamb_options(archive, *this);
}

void LambOptions::serialize(torch::serialize::OutputArchive& archive) const {
  archive_lamb_options(archive, *this);
}

void LambParamState::serialize(torch::serialize::InputArchive& archive) {
  archive_lamb_state(archive, *this);
}

void LambParamState::serialize(torch::serialize::OutputArchive& archive) const {
  archive_lamb_state(archive, *this);
}

Lamb::Lamb(const std::vector<torch::optim::OptimizerParamGroup>& groups, const LambOptions& options)
    : Optimizer(std::vector<torch::optim::OptimizerParamGroup>(),
                std::make_unique<LambOptions>(options)) {
  for (const auto& group : groups) add_param_group(group);
}

Lamb::Lamb(std::vector<at::Tensor> weights, const LambOptions& options)
    : Lamb({torch::optim::OptimizerParamGroup(std::move(weights))}, options) {}

void Lamb::add_param_group(const torch::optim::OptimizerParamGroup& group) {
  const detail::optim::OptionChecks check("Lamb");
  const auto& chosen =
      check.options_of<LambOptions>(group.has_options() ? group.options() : defaults());
  check.at_least("lr", chosen.lr(), 0);
  check.betas(chosen.betas());
  check.at_least("weight_decay", chosen.weight_decay(), 0);
  check.at_least("eps", chosen.eps(), 0);
  check.at_least("min_coeff", chosen.min_coeff(), 0);
  check.at_least("max_coeff", chosen.max_coeff(), chosen.min_coeff());
  detail::optim::add_group(*this, group);
}

at::Tensor Lamb::step(LossClosure closure) {
  const auto new_state = [](const LambOptions& /*options*/, const at::Tensor& parameter) {
    return detail::optim::new_moments<LambParamState>(parameter);
  };
  return detail::optim::step_in_ops<LambOptions, LambParamState>(*this, "Lamb", closure, new_state,
                                                                 lamb_update);
}

void Lamb::save(torch::serialize::OutputArchive& archive) const {
  torch::optim::serialize<LambParamState, LambOptions>(archive, *this);
}

void Lamb::load(torch::serialize::InputArchive& archive) {
  torch::optim::serialize<LambParamState, LambOptions>(archive, *this);
}

}  // namespace mezzo::optim
