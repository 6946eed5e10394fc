// Each optimizer as a call to the backend, beside the same rule in double precision.
#pragma once

#include <cmath>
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
    const double mean = state.momentum / (1 - std::pow(options.beta1, step));
    const double square =
        (amsgrad ? state.max_variance : state.variance) / (1 - std::pow(options.beta2, step));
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

}  // namespace mezzo::kernels::test
