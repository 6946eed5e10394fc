// What the fused update needs to know of each optimizer. A rule has
//   Options, State   the optimizer's own types;
//   kBumpsVersion    whether autograd sees its own step() change a parameter;
//   kCountsSteps     whether State has a step count;
//   has_state()      false if these options need none;
//   new_state()      the state before the first step;
//   tensors()        the state, by its place in a kernels::UpdateItem;
//   launch()         the call to the kernels.
#pragma once

#include <ATen/ops/full_like.h>
#include <ATen/ops/zeros_like.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <memory>
#include <type_traits>
#include <vector>

#include "env/backends.h"
#include "mezzo/kernels/backend.h"
#include "mezzo/optim.h"
#include "optim/new_state.h"

namespace mezzo::detail::optim {

/// Null for a tensor that the optimizer does not use.
struct StateTensors {
  const at::Tensor* momentum = nullptr;
  const at::Tensor* variance = nullptr;
  const at::Tensor* max_variance = nullptr;
};

using UpdateItems = std::vector<kernels::UpdateItem>;

/// Defaults that a rule may override.
template <class OptionsType, class StateType>
struct FusedRule {
  using Options = OptionsType;
  using State = StateType;
  static constexpr bool kBumpsVersion = true;
  static constexpr bool kCountsSteps = true;

  static bool has_state(const Options& /*options*/) { return true; }
};

template <class Options, class State, bool CorrectsBias>
struct AdamRule : FusedRule<Options, State> {
  static auto new_state(const Options& options, const at::Tensor& weights) {
    return new_adam_state<State>(options, weights);
  }

  static StateTensors tensors(const Options& options, const State& state) {
    return {&state.exp_avg(), &state.exp_avg_sq(),
            options.amsgrad() ? &state.max_exp_avg_sq() : nullptr};
  }

  static void launch(const env::Kernels& kernels, const UpdateItems& items,
                     kernels::UpdateTypes types, const Options& options, kernels::UpdateGate gate) {
    const auto [beta1, beta2] = options.betas();
    kernels->adam(
        items, types,
        {options.lr(), beta1, beta2, options.eps(), options.weight_decay(),
         /*decoupled_decay=*/std::is_same_v<Options, torch::optim::AdamWOptions>, CorrectsBias},
        gate);
  }
};

struct SgdRule : FusedRule<torch::optim::SGDOptions, torch::optim::SGDParamState> {
  // LibTorch's SGD writes through `.data()`.
  static constexpr bool kBumpsVersion = false;
  static constexpr bool kCountsSteps = false;

  static bool has_state(const Options& options) { return options.momentum() != 0; }

  static auto new_state(const Options& /*options*/, const at::Tensor& weights) {
    auto state = std::make_unique<State>();
    state->momentum_buffer(at::zeros_like(weights));
    return state;
  }

  static StateTensors tensors(const Options& /*options*/, const State& state) {
    return {&state.momentum_buffer()};
  }

  static void launch(const env::Kernels& kernels, const UpdateItems& items,
                     kernels::UpdateTypes types, const Options& options, kernels::UpdateGate gate) {
    kernels->sgd(items, types,
                 {options.lr(), options.momentum(), options.dampening(), options.weight_decay(),
                  options.nesterov()},
                 gate);
  }
};

struct AdagradRule : FusedRule<torch::optim::AdagradOptions, torch::optim::AdagradParamState> {
  /// For a parameter that was added after the optimizer was built.
  static auto new_state(const Options& options, const at::Tensor& weights) {
    auto state = std::make_unique<State>();
    state->sum(at::full_like(weights, options.initial_accumulator_value()));
    return state;
  }

  static StateTensors tensors(const Options& /*options*/, const State& state) {
    return {/*momentum=*/nullptr, &state.sum()};
  }

  static void launch(const env::Kernels& kernels, const UpdateItems& items,
                     kernels::UpdateTypes types, const Options& options, kernels::UpdateGate gate) {
    kernels->adagrad(items, types,
                     {options.lr(), options.lr_decay(), options.eps(), options.weight_decay()},
                     gate);
  }
};

struct RmsPropRule : FusedRule<torch::optim::RMSpropOptions, torch::optim::RMSpropParamState> {
  static auto new_state(const Options& options, const at::Tensor& weights) {
    auto state = std::make_unique<State>();
    state->square_avg(at::zeros_like(weights));
    if (options.momentum() > 0) state->momentum_buffer(at::zeros_like(weights));
    if (options.centered()) state->grad_avg(at::zeros_like(weights));
    return state;
  }

  static StateTensors tensors(const Options& options, const State& state) {
    return {options.momentum() > 0 ? &state.momentum_buffer() : nullptr, &state.square_avg(),
            options.centered() ? &state.grad_avg() : nullptr};
  }

  static void launch(const env::Kernels& kernels, const UpdateItems& items,
                     kernels::UpdateTypes types, const Options& options, kernels::UpdateGate gate) {
    kernels->rmsprop(
        items, types,
        {options.lr(), options.alpha(), options.eps(), options.weight_decay(), options.momentum()},
        gate);
  }
};

struct LionRule : FusedRule<mezzo::optim::LionOptions, mezzo::optim::LionParamState> {
  static constexpr bool kCountsSteps = false;

  static auto new_state(const Options& /*options*/, const at::Tensor& weights) {
    return new_lion_state(weights);
  }

  static StateTensors tensors(const Options& /*options*/, const State& state) {
    return {&state.exp_avg()};
  }

  static void launch(const env::Kernels& kernels, const UpdateItems& items,
                     kernels::UpdateTypes types, const Options& options, kernels::UpdateGate gate) {
    const auto [beta1, beta2] = options.betas();
    kernels->lion(items, types, {options.lr(), beta1, beta2, options.weight_decay()}, gate);
  }
};

struct LambRule : FusedRule<mezzo::optim::LambOptions, mezzo::optim::LambParamState> {
  static auto new_state(const Options& /*options*/, const at::Tensor& weights) {
    return new_moments<State>(weights);
  }

  static StateTensors tensors(const Options& /*options*/, const State& state) {
    return {&state.exp_avg(), &state.exp_avg_sq()};
  }

  static kernels::LambOptions kernel_options(const Options& options) {
    const auto [beta1, beta2] = options.betas();
    return {options.lr(),
            beta1,
            beta2,
            options.eps(),
            options.weight_decay(),
            options.min_coeff(),
            options.max_coeff(),
            options.bias_correction(),
            options.eps_inside_sqrt()};
  }

  static void launch(const env::Kernels& kernels, const UpdateItems& items,
                     kernels::UpdateTypes types, const Options& options, kernels::UpdateGate gate) {
    kernels->lamb(items, types, kernel_options(options), gate);
  }
};

}  // namespace mezzo::detail::optim
