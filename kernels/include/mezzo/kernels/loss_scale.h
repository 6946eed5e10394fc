// The loss scaler's state machine. It runs on the device, so that a step never waits for the host.
#pragma once

#include <cstdint>

#include "mezzo/kernels/host_device.h"

namespace mezzo::kernels {

struct LossScalePolicy {
  float initial_scale = 65536;
  float min_scale = 1;
  float max_scale = 16777216;  ///< A higher `initial_scale` takes its place.
  int32_t growth_interval = 1000;
  int32_t hysteresis = 2;  ///< The scale falls from this overflow on, counted since it last grew.
  bool consecutive_hysteresis = false;  ///< Counted since the last clean update instead.
  /// As in DeepSpeed, the first growth comes one update after a whole interval.
  bool delays_growth = true;

  static LossScalePolicy fixed(float scale) { return {scale, scale, scale}; }
  MEZZO_HOST_DEVICE bool is_fixed() const {
    return min_scale == initial_scale && max_scale == initial_scale;
  }
};

struct LossScale {
  float scale = 1;
  int32_t credit = 1;
  int64_t clean_updates = 0;
};

/// The optimizer steps between two backward passes are one update, and move the scale once.
struct ScaleWindow {
  LossScale current;
  LossScale at_opening;
  int32_t overflowed = 0;
};

inline LossScale initial_loss_scale(const LossScalePolicy& policy) {
  return {policy.initial_scale, policy.hysteresis, 0};
}

MEZZO_HOST_DEVICE inline LossScale after_overflow(LossScale state, const LossScalePolicy& policy) {
  state.clean_updates = 0;
  if (state.credit > 1) {
    --state.credit;
  } else {
    state.scale = state.scale / 2 > policy.min_scale ? state.scale / 2 : policy.min_scale;
  }
  return state;
}

MEZZO_HOST_DEVICE inline LossScale after_clean_update(LossScale state,
                                                      const LossScalePolicy& policy) {
  if (policy.consecutive_hysteresis) state.credit = policy.hysteresis;
  const int64_t counted = state.clean_updates + (policy.delays_growth ? 0 : 1);
  if (counted > 0 && counted % policy.growth_interval == 0) {
    const float ceiling =
        policy.max_scale > policy.initial_scale ? policy.max_scale : policy.initial_scale;
    state.scale = state.scale * 2 < ceiling ? state.scale * 2 : ceiling;
    state.credit = policy.hysteresis;
  }
  ++state.clean_updates;
  return state;
}

/// Adds one optimizer step to the window. Returns whether it overflowed with no lower scale to try.
MEZZO_HOST_DEVICE inline bool record_step(ScaleWindow& window, const LossScalePolicy& policy,
                                          bool opens_window, bool overflowed) {
  if (opens_window) {
    window.at_opening = window.current;
    window.overflowed = 0;
  }
  if (overflowed) window.overflowed = 1;
  const LossScale before = window.at_opening;
  window.current =
      window.overflowed != 0 ? after_overflow(before, policy) : after_clean_update(before, policy);
  return overflowed && !policy.is_fixed() && before.credit <= 1 && before.scale <= policy.min_scale;
}

}  // namespace mezzo::kernels
