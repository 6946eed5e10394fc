#pragma once

#include "mezzo/kernels/backend.h"
#include "ops/moments.h"
#include "ops/update.h"

namespace mezzo::kernels {

template <typename Gradient, typename Rounded>
struct Lion : Update<Gradient, Rounded> {
  static constexpr const char* kName = "lion";

  Lion(const LionOptions& options, UpdateGate update_gate)
      : Update<Gradient, Rounded>(update_gate, /*decay=*/0),
        step_size(static_cast<float>(-options.rate)),
        weight_kept(static_cast<float>(1 - options.rate * options.weight_decay)),
        direction(options.beta1),
        momentum(options.beta2) {}

  float step_size;
  float weight_kept;
  MovingAverage direction;
  MovingAverage momentum;
};

}  // namespace mezzo::kernels
