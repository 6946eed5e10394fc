// Lamb's step size depends on two norms of the whole tensor, so it takes two passes. The second
// works the direction out again from the moments, which saves storing it.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "mezzo/kernels/backend.h"
#include "ops/kernel_inline.h"
#include "ops/moments.h"
#include "ops/update.h"

namespace mezzo::kernels {

struct LambItem : UpdateItem {
  float step_size = 0;  ///< `-rate * sqrt(1 - beta2^step) / (1 - beta1^step)`
  const float* trust_ratio = nullptr;
};

/// `trust_ratios` has one value an item.
inline std::vector<LambItem> with_trust_ratios(const std::vector<UpdateItem>& items,
                                               const LambOptions& options,
                                               const float* trust_ratios) {
  std::vector<LambItem> prepared;
  prepared.reserve(items.size());
  BiasCorrection correction(options);
  for (const UpdateItem& item : items) {
    const BiasCorrection::Divisors divisors = correction.at(item.step);
    const double step_size = -options.rate * std::sqrt(divisors.variance) / divisors.momentum;
    prepared.push_back({item, static_cast<float>(step_size), trust_ratios++});
  }
  return prepared;
}

/// `momentum / (sqrt(variance + inner_epsilon) + outer_epsilon) + weight_decay * weight`
struct LambDirection {
  explicit LambDirection(const LambOptions& options)
      : inner_epsilon(options.epsilon_inside_sqrt ? static_cast<float>(options.epsilon) : 0),
        outer_epsilon(options.epsilon_inside_sqrt ? 0 : static_cast<float>(options.epsilon)),
        weight_decay(static_cast<float>(options.weight_decay)) {}

  float inner_epsilon;
  float outer_epsilon;
  float weight_decay;
};

/// Updates the moments, and measures the weight and the direction.
template <typename Gradient, typename Rounded>
struct LambMoments : Update<Gradient, Rounded> {
  static constexpr const char* kName = "lamb_moments";

  LambMoments(const LambOptions& options, UpdateGate update_gate)
      : Update<Gradient, Rounded>(update_gate, /*decay=*/0),
        momentum(options.beta1),
        variance(options.beta2),
        direction(options) {}

  MovingAverage momentum;
  MovingAverage variance;
  LambDirection direction;
};

/// A task for each item, which turns its two sums of squares into its trust ratio.
struct TrustRatios {
  static constexpr const char* kName = "trust_ratios";

  const double* sums;
  float* ratios;
  double min_ratio;
  double max_ratio;

  MEZZO_KERNEL_INLINE void operator()(int64_t item) const {
    const double of_weight = sums[2 * item];
    const double of_direction = sums[2 * item + 1];
    double ratio = 1;
    if (of_weight != 0 && of_direction != 0) {
      ratio = sqrt(of_weight / of_direction);
      if (ratio > max_ratio) ratio = max_ratio;
      if (ratio < min_ratio) ratio = min_ratio;
    }
    ratios[item] = static_cast<float>(ratio);
  }
};

/// Moves the weight. It reads no gradient.
template <typename Rounded>
struct LambStep : Update<float, Rounded> {
  static constexpr const char* kName = "lamb_step";

  LambStep(const LambOptions& options, UpdateGate update_gate)
      : Update<float, Rounded>(update_gate, /*decay=*/0), direction(options) {}

  LambDirection direction;
};

}  // namespace mezzo::kernels
