#pragma once

#include <vector>

#include "mezzo/kernels/backend.h"
#include "ops/update.h"

namespace mezzo::kernels {

struct AdagradItem : UpdateItem {
  float step_size = 0;  ///< `-rate / (1 + (step - 1) * rate_decay)`
};

inline std::vector<AdagradItem> with_decayed_rates(const std::vector<UpdateItem>& items,
                                                   const AdagradOptions& options) {
  std::vector<AdagradItem> decayed;
  decayed.reserve(items.size());
  for (const UpdateItem& item : items) {
    const double divisor = 1 + static_cast<double>(item.step - 1) * options.rate_decay;
    decayed.push_back({item, static_cast<float>(-options.rate / divisor)});
  }
  return decayed;
}

template <typename Gradient, typename Rounded>
struct Adagrad : Update<Gradient, Rounded> {
  static constexpr const char* kName = "adagrad";

  Adagrad(const AdagradOptions& options, UpdateGate update_gate)
      : Update<Gradient, Rounded>(update_gate, options.weight_decay),
        epsilon(static_cast<float>(options.epsilon)) {}

  float epsilon;
};

}  // namespace mezzo::kernels
