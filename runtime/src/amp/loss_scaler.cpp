#include "amp/loss_scaler.h"

#include <algorithm>
#include <cstddef>

#include "env/backends.h"

namespace mezzo::detail::amp {

LossScaler::LossScaler(const kernels::LossScalePolicy& policy)
    : policy_(policy), window_(kernels::ScaleWindow{kernels::initial_loss_scale(policy), {}, 0}) {}

at::Tensor LossScaler::begin_backward(c10::Device device) {
  next_step_opens_window_ = true;
  window_.move_to(device);
  return window_
      .float_at(offsetof(kernels::ScaleWindow, current) + offsetof(kernels::LossScale, scale))
      .clone();
}

void LossScaler::set_state(kernels::LossScale state) {
  state.scale = std::clamp(state.scale, policy_.min_scale,
                           std::max(policy_.max_scale, policy_.initial_scale));
  state.credit = std::min(state.credit, policy_.hysteresis);
  window_ = env::DeviceValue(kernels::ScaleWindow{state, {}, 0});
  next_step_opens_window_ = true;
}

void LossScaler::record_abandoned_update() {
  kernels::GradientSummary overflowed;
  overflowed.culprit = 0;
  next_step_opens_window_ = true;
  record_step(env::DeviceSummary(overflowed));
}

void LossScaler::record_step(const env::DeviceSummary& summary) {
  const c10::Device device = summary.bytes().device();
  window_.move_to(device);
  env::Kernels(device)->advance_scale(window_.get(), policy_, next_step_opens_window_,
                                      summary.get());
  next_step_opens_window_ = false;
}

}  // namespace mezzo::detail::amp
