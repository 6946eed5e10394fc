#pragma once

#include "mezzo/kernels/backend.h"
#include "ops/moments.h"
#include "ops/update.h"

namespace mezzo::kernels {

template <typename Gradient, typename Rounded>
struct RmsProp : Update<Gradient, Rounded> {
  static constexpr const char* kName = "rmsprop";

  RmsProp(const RmsPropOptions& options, UpdateGate update_gate)
      : Update<Gradient, Rounded>(update_gate, options.weight_decay),
        step_size(static_cast<float>(-options.rate)),
        smoothing(options.alpha),
        epsilon(static_cast<float>(options.epsilon)),
        momentum(static_cast<float>(options.momentum)) {}

  float step_size;
  MovingAverage smoothing;
  float epsilon;
  float momentum;
};

}  // namespace mezzo::kernels
