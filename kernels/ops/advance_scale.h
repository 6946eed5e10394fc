#pragma once

#include <cstdint>

#include "mezzo/kernels/backend.h"
#include "mezzo/kernels/loss_scale.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels {

/// A task for one thread. It has no items and no formula.
struct AdvanceScale {
  static constexpr const char* kName = "advance_scale";

  ScaleWindow* window;
  LossScalePolicy policy;
  bool opens_window;
  GradientSummary* summary;

  MEZZO_KERNEL_INLINE void operator()(int64_t /*index*/) const {
    summary->at_floor = record_step(*window, policy, opens_window, summary->culprit >= 0) ? 1 : 0;
  }
};

}  // namespace mezzo::kernels
