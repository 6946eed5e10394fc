#pragma once

#include "env/device_value.h"
#include "mezzo/kernels/loss_scale.h"

namespace mezzo::detail::amp {

/// Keeps the loss scale on the device that last needed it.
class LossScaler {
 public:
  explicit LossScaler(const kernels::LossScalePolicy& policy);

  /// Returns a copy of the scale for one backward pass. The next step starts a new update.
  at::Tensor begin_backward(c10::Device device);

  /// Adjusts the scale, once for all optimizers of an update, and sets the summary's `at_floor`.
  void record_step(const env::DeviceSummary& summary);

  /// Counts an overflow that the program threw away without a step.
  void record_abandoned_update();

  const kernels::LossScalePolicy& policy() const { return policy_; }

  /// Waits for the device.
  kernels::LossScale state() const { return window_.read().current; }
  double scale() const { return state().scale; }

  /// `state` may come from a run with another policy, and is brought within this one's bounds.
  void set_state(kernels::LossScale state);

 private:
  kernels::LossScalePolicy policy_;
  env::DeviceValue<kernels::ScaleWindow> window_;
  bool next_step_opens_window_ = true;
};

}  // namespace mezzo::detail::amp
