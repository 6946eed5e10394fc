// Schedules checks from the loss. Rounding errors keep their size while a residual shrinks, so a
// check can predict the loss at which harm will begin. The next check comes at that loss, whatever
// the schedule. One also comes if the loss jumps, as it does when the data change.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <atomic>
#include <mutex>
#include <optional>

#include "autocast/precision/sites.h"

namespace mezzo::detail::autocast {

struct LossLevels {
  /// The loss below which a check is due, or 0.
  double threshold = 0;
  /// The loss's moving average, or 0 before the first check.
  double usual = 0;
  /// A loss this many times the usual one is a jump. The ratio doubles at each jump, so that a
  /// noisy loss causes only a few checks.
  double alarming_ratio = 2;
};

class LossTrigger {
 public:
  explicit LossTrigger(SiteRegistry& sites) : sites_(sites) {}

  /// Call it after a check. `nearness` is the largest error of a residual over the harmful level.
  void arm(double nearness);
  /// Call it at each backward pass. A GPU's loss is read a few passes late, to avoid a stall.
  void observe(const at::Tensor& loss);

  LossLevels levels();
  void set_levels(const LossLevels& levels);

 private:
  void take_in(double loss);

  SiteRegistry& sites_;
  std::mutex mutex_;
  std::atomic<bool> is_armed_{false};
  /// The threshold as a share of the checked pass's loss. Set until that loss is known.
  std::optional<double> factor_;
  LossLevels levels_;
  at::Tensor arriving_;
  std::optional<c10::Event> copied_;
  int passes_to_wait_ = 0;
};

}  // namespace mezzo::detail::autocast
