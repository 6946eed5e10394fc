// Each optimizer as a call to the backend, beside the same rule in double precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "mezzo/kernels/backend.h"

namespace mezzo::kernels::test {

/// One element of a parameter.
struct State {
  double weight;
  double momentum;
  double variance;
  double max_variance;
};

struct AdamRule {
  AdamOptions options;
  bool amsgrad = false;

  void run(Backend& backend, std::vector<UpdateItem> items, UpdateTypes types,
           UpdateGate gate) const {
    for (UpdateItem& item : items) {
      if (!amsgrad) item.max_variance = nullptr;
    }
    backend.adam(items, types, options, gate);
  }

  void reference(State& state, double gradient, double step) const {
    if (options.decoupled_decay) {
      state.weight *= 1 - options.rate * options.weight_decay;
    } else if (options.weight_decay != 0) {
      gradient += options.weight_decay * state.weight;
    }
    state.momentum = options.beta1 * state.momentum + (1 - options.beta1) * gradient;
    state.variance = options.beta2 * state.variance + (1 - options.beta2) * gradient * gradient;
    if (amsgrad && (state.variance > state.max_variance || std::isnan(state.variance))) {
      state.max_variance = state.variance;
    }
    double mean = state.momentum;
    double square = amsgrad ? state.max_variance : state.variance;
    if (options.bias_correction) {
      mean /= 1 - std::pow(options.beta1, step);
      square /= 1 - std::pow(options.beta2, step);
    }
    state.weight -= options.rate * mean / (std::sqrt(square) + options.epsilon);
  }
};

struct SgdRule {
  SgdOptions options;

  void run(Backend& backend, std::vector<UpdateItem> items, UpdateTypes types,
           UpdateGate gate) const {
    for (UpdateItem& item : items) {
      item.variance = item.max_variance = nullptr;
      if (options.momentum == 0) item.momentum = nullptr;
    }
    backend.sgd(items, types, options, gate);
  }

  void reference(State& state, double gradient, double step) const {
    if (options.weight_decay != 0) gradient += options.weight_decay * state.weight;
    if (options.momentum != 0) {
      state.momentum = step == 1
                           ? gradient
                           : options.momentum * state.momentum + (1 - options.dampening) * gradient;
      gradient = options.nesterov ? gradient + options.momentum * state.momentum : state.momentum;
    }
    state.weight -= options.rate * gradient;
  }
};

struct AdagradRule {
  AdagradOptions options;

  void run(Backend& backend, std::vector<UpdateItem> items, UpdateTypes types,
           UpdateGate gate) const {
    for (UpdateItem& item : items) item.momentum = item.max_variance = nullptr;
    backend.adagrad(items, types, options, gate);
  }

  void reference(State& state, double gradient, double step) const {
    if (options.weight_decay != 0) gradient += options.weight_decay * state.weight;
    state.variance += gradient * gradient;
    const double rate = options.rate / (1 + (step - 1) * options.rate_decay);
    state.weight -= rate * gradient / (std::sqrt(state.variance) + options.epsilon);
  }
};

struct RmsPropRule {
  RmsPropOptions options;
  bool centered = false;

  void run(Backend& backend, std::vector<UpdateItem> items, UpdateTypes types,
           UpdateGate gate) const {
    for (UpdateItem& item : items) {
      if (options.momentum == 0) item.momentum = nullptr;
      if (!centered) item.max_variance = nullptr;
    }
    backend.rmsprop(items, types, options, gate);
  }

  void reference(State& state, double gradient, double /*step*/) const {
    if (options.weight_decay != 0) gradient += options.weight_decay * state.weight;
    state.variance = options.alpha * state.variance + (1 - options.alpha) * gradient * gradient;
    double spread = state.variance;
    if (centered) {
      double& mean = state.max_variance;
      mean = options.alpha * mean + (1 - options.alpha) * gradient;
      spread -= mean * mean;
    }
    double direction = gradient / (std::sqrt(spread) + options.epsilon);
    if (options.momentum != 0) {
      direction = state.momentum = options.momentum * state.momentum + direction;
    }
    state.weight -= options.rate * direction;
  }
};

struct LionRule {
  LionOptions options;

  void run(Backend& backend, std::vector<UpdateItem> items, UpdateTypes types,
           UpdateGate gate) const {
    for (UpdateItem& item : items) item.variance = item.max_variance = nullptr;
    backend.lion(items, types, options, gate);
  }

  void reference(State& state, double gradient, double /*step*/) const {
    const double mix = options.beta1 * state.momentum + (1 - options.beta1) * gradient;
    state.weight *= 1 - options.rate * options.weight_decay;
    if (mix > 0) state.weight -= options.rate;
    if (mix < 0) state.weight += options.rate;
    if (std::isnan(mix)) state.weight = mix;
    state.momentum = options.beta2 * state.momentum + (1 - options.beta2) * gradient;
  }
};

struct LambRule {
  LambOptions options;

  void run(Backend& backend, std::vector<UpdateItem> items, UpdateTypes types,
           UpdateGate gate) const {
    for (UpdateItem& item : items) item.max_variance = nullptr;
    backend.lamb(items, types, options, gate);
  }
};

/// Advances a whole parameter.
template <typename Rule>
void apply_reference(const Rule& rule, std::vector<State>& states,
                     const std::vector<double>& gradient, double step) {
  for (size_t i = 0; i < states.size(); ++i) rule.reference(states[i], gradient[i], step);
}

inline void apply_reference(const LambRule& rule, std::vector<State>& states,
                            const std::vector<double>& gradient, double step) {
  const LambOptions& options = rule.options;
  std::vector<double> update(states.size());
  double weight_squares = 0;
  double update_squares = 0;
  for (size_t i = 0; i < states.size(); ++i) {
    State& state = states[i];
    state.momentum = options.beta1 * state.momentum + (1 - options.beta1) * gradient[i];
    state.variance =
        options.beta2 * state.variance + (1 - options.beta2) * gradient[i] * gradient[i];
    update[i] = state.momentum / (options.epsilon_inside_sqrt
                                      ? std::sqrt(state.variance + options.epsilon)
                                      : std::sqrt(state.variance) + options.epsilon);
    if (options.weight_decay != 0) update[i] += options.weight_decay * state.weight;
    weight_squares += state.weight * state.weight;
    update_squares += update[i] * update[i];
  }
  double rate = options.rate;
  if (weight_squares != 0 && update_squares != 0) {
    rate *= std::clamp(std::sqrt(weight_squares) / std::sqrt(update_squares),
                       options.min_trust_ratio, options.max_trust_ratio);
  }
  if (options.bias_correction) {
    rate *= std::sqrt(1 - std::pow(options.beta2, step)) / (1 - std::pow(options.beta1, step));
  }
  for (size_t i = 0; i < states.size(); ++i) states[i].weight -= rate * update[i];
}

}  // namespace mezzo::kernels::test
