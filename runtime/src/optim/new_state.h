// A parameter's state before its first step, for the plain and the fused step alike.
#pragma once

#include <ATen/ops/zeros_like.h>

#include <memory>

#include "mezzo/optim.h"

namespace mezzo::detail::optim {

/// `State` is AdamParamState, AdamWParamState or LambParamState.
template <class State>
std::unique_ptr<State> new_moments(const at::Tensor& weights) {
  auto state = std::make_unique<State>();
  state->exp_avg(at::zeros_like(weights)).exp_avg_sq(at::zeros_like(weights));
  return state;
}

template <class State, class Options>
std::unique_ptr<State> new_adam_state(const Options& options, const at::Tensor& weights) {
  auto state = new_moments<State>(weights);
  if (options.amsgrad()) state->max_exp_avg_sq(at::zeros_like(weights));
  return state;
}

inline auto new_lion_state(const at::Tensor& weights) {
  auto state = std::make_unique<mezzo::optim::LionParamState>();
  state->exp_avg(at::zeros_like(weights));
  return state;
}

}  // namespace mezzo::detail::optim
