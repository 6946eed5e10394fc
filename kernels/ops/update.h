#pragma once

#include "mezzo/kernels/backend.h"
#include "ops/copy.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels {

/// What all optimizers share: the gate, clipping, and weight decay that is added to the gradient.
template <typename Gradient, typename Rounded>
struct Update {
  using Narrowest = Narrower<Gradient, Rounded>;

  Update(UpdateGate update_gate, double decay)
      : gate(update_gate), l2_decay(static_cast<float>(decay)) {}

  UpdateGate gate;
  float l2_decay;
  float clip_factor = 1;

  MEZZO_KERNEL_INLINE bool prepare() {
    if (gate.summary != nullptr && gate.clips) clip_factor = gate.summary->clip_factor;
    if (clip_factor == 1) gate.stores_clipped = false;
    return gate.summary == nullptr || gate.summary->culprit < 0;
  }
};

}  // namespace mezzo::kernels
