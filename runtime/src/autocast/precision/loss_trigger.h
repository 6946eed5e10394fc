// Rounding stays as large while a residual shrinks. So a check can tell at what loss harm will
// begin, and the next comes then, whatever the schedule. One also comes if the loss jumps, as it
// does when the data change.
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
  /// A moving average, or 0 before the first check.
  double usual = 0;
  /// It grows at each alarm, so that a noisy loss raises only a few.
  double alarming_ratio = 2;
};

class LossTrigger {
 public:
  explicit LossTrigger(SiteRegistry& sites) : sites_(sites) {}

  /// After a check. `nearness` is the largest error of a residual, as a share of the harmful one.
  void arm(double nearness);
  /// At each backward pass. It never waits for work that a GPU has been given since a few passes.
  void observe(const at::Tensor& loss);

  LossLevels levels();
  void set_levels(const LossLevels& levels);

 private:
  void take_in(double loss);

  SiteRegistry& sites_;
  std::mutex mutex_;
  std::atomic<bool> is_armed_{false};
  /// Set until the loss of the checked pass is known.
  std::optional<double> factor_;
  LossLevels levels_;
  at::Tensor arriving_;
  std::optional<c10::Event> copied_;
  int passes_to_wait_ = 0;
};

}  // namespace mezzo::detail::autocast
