#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>

#include "config/config.h"
#include "env/stopwatch.h"
#include "monitor/monitor.h"

namespace mezzo::detail::session {

class Context;

struct UpdateReport {
  int optimizer_number = 1;  ///< A converted program may have several.
  int64_t step = 0;
  int64_t skipped_steps = 0;
  std::optional<int64_t> samples;
  double rate = 0;  ///< For the next update, as in DeepSpeed.
  std::optional<double> loss_scale;
  std::optional<double> gradient_norm;
};

/// Prints and records what the config's logging keys ask for.
class Reporter {
 public:
  /// `stopwatch` may be null.
  Reporter(Context& context, const config::Logging& logging,
           std::shared_ptr<env::Stopwatch> stopwatch);

  /// A report makes the host wait for the device, so none is made unless it is used.
  bool wants(int64_t step) const { return monitor_.is_on() || stopwatch_ || prints(step); }

  /// The next report logs the sum of the losses that were added.
  void add_loss(const at::Tensor& loss);
  void drop_losses() { loss_.reset(); }
  void report(const UpdateReport& update);

 private:
  bool prints(int64_t step) const { return steps_per_print_ > 0 && step % steps_per_print_ == 0; }

  Context& context_;
  int64_t steps_per_print_;
  std::shared_ptr<env::Stopwatch> stopwatch_;
  monitor::Monitor monitor_;
  at::Tensor loss_;
};

}  // namespace mezzo::detail::session
