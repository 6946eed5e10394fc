#pragma once

#include <cmath>
#include <vector>

#include "mezzo/kernels/backend.h"
#include "ops/moments.h"
#include "ops/update.h"

namespace mezzo::kernels {

struct AdamItem : UpdateItem {
  float step_size = 0;        ///< `-rate / (1 - beta1^step)`
  float root_correction = 0;  ///< `1 / sqrt(1 - beta2^step)`
};

inline std::vector<AdamItem> with_bias_corrections(const std::vector<UpdateItem>& items,
                                                   const AdamOptions& options) {
  std::vector<AdamItem> corrected;
  corrected.reserve(items.size());
  BiasCorrection correction(options);
  for (const UpdateItem& item : items) {
    const BiasCorrection::Divisors divisors = correction.at(item.step);
    corrected.push_back({item, static_cast<float>(-options.rate / divisors.momentum),
                         static_cast<float>(1 / std::sqrt(divisors.variance))});
  }
  return corrected;
}

template <typename Gradient, typename Rounded>
struct Adam : Update<Gradient, Rounded> {
  static constexpr const char* kName = "adam";

  Adam(const AdamOptions& options, UpdateGate update_gate)
      : Update<Gradient, Rounded>(update_gate, options.decoupled_decay ? 0 : options.weight_decay),
        weight_kept(static_cast<float>(
            options.decoupled_decay ? 1 - options.rate * options.weight_decay : 1)),
        momentum(options.beta1),
        variance(options.beta2),
        epsilon(static_cast<float>(options.epsilon)) {}

  float weight_kept;
  MovingAverage momentum;
  MovingAverage variance;
  float epsilon;
};

}  // namespace mezzo::kernels
