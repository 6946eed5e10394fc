#pragma once

#include <cmath>
#include <vector>

#include "mezzo/kernels/backend.h"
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
  float step_size = 0;
  float root_correction = 0;
  for (const UpdateItem& item : items) {
    // Parameters are nearly always at the same step, and pow() costs as much as a small tensor.
    if (corrected.empty() || corrected.back().step != item.step) {
      const auto step = static_cast<double>(item.step);
      step_size = static_cast<float>(-options.rate / (1 - std::pow(options.beta1, step)));
      root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(options.beta2, step)));
    }
    corrected.push_back({item, step_size, root_correction});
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
        beta1(static_cast<float>(options.beta1)),
        beta2(static_cast<float>(options.beta2)),
        one_minus_beta1(static_cast<float>(1 - options.beta1)),
        one_minus_beta2(static_cast<float>(1 - options.beta2)),
        epsilon(static_cast<float>(options.epsilon)) {}

  float weight_kept;
  float beta1;
  float beta2;
  // Subtracted in double precision: in fp32, 1 - 0.999 has only four good digits.
  float one_minus_beta1;
  float one_minus_beta2;
  float epsilon;
};

}  // namespace mezzo::kernels
