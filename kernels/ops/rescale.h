#pragma once

#include "mezzo/kernels/backend.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels {

MEZZO_KERNEL_INLINE float multiplier_of(Factor factor) {
  if (factor.value == nullptr) return 1;
  return factor.inverted ? 1 / *factor.value : *factor.value;
}

template <typename Source>
struct Rescale {
  static constexpr const char* kName = "rescale";
  using Narrowest = Source;

  Factor factor;
  float multiplier = 1;

  MEZZO_KERNEL_INLINE bool prepare() {
    multiplier = multiplier_of(factor);
    return true;
  }
};

struct Clip {
  static constexpr const char* kName = "clip";
  using Narrowest = float;

  const GradientSummary* summary;
  float multiplier = 1;

  MEZZO_KERNEL_INLINE bool prepare() {
    multiplier = summary->clip_factor;
    return multiplier != 1;
  }
};

}  // namespace mezzo::kernels
