#pragma once

#include "mezzo/kernels/backend.h"
#include "ops/update.h"

namespace mezzo::kernels {

template <typename Gradient, typename Rounded>
struct Sgd : Update<Gradient, Rounded> {
  static constexpr const char* kName = "sgd";

  Sgd(const SgdOptions& options, UpdateGate update_gate)
      : Update<Gradient, Rounded>(update_gate, options.weight_decay),
        step_size(static_cast<float>(-options.rate)),
        momentum(static_cast<float>(options.momentum)),
        one_minus_dampening(static_cast<float>(1 - options.dampening)),
        nesterov(options.nesterov) {}

  float step_size;
  float momentum;
  float one_minus_dampening;
  bool nesterov;
};

}  // namespace mezzo::kernels
