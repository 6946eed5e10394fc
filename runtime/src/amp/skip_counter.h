#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "env/warnings.h"
#include "optim/step_outcome.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::amp {

class Context;

/// Counts skipped steps as their outcomes arrive, and stops a run that can no longer learn.
class SkipCounter {
 public:
  explicit SkipCounter(Context& context) : context_(context) {}

  /// `policy` is empty if the loss is not scaled.
  void set_policy(const std::optional<kernels::LossScalePolicy>& policy) { policy_ = policy; }

  /// Resumes from a checkpoint. Earlier skips no longer count towards stopping the run.
  void resume(int64_t steps);

  /// The outcome's first non-finite parameter is an index into `parameters`, which is not empty.
  void add(std::shared_ptr<optim::StepOutcome> outcome, const std::vector<at::Tensor>& parameters);

  /// Counts a checked backward pass that no scale made finite. Throws mezzo::Error to stop the run.
  void add_failed_check(const std::vector<at::Tensor>& leaves, const std::string& first_non_finite);
  void add_passed_check(const std::vector<at::Tensor>& leaves);

  /// Counts the outcomes that are due, or with `wait` all. Throws mezzo::Error to stop the run.
  void collect(bool wait);

  int64_t skipped_steps() const { return skipped_steps_; }

 private:
  struct Step {
    int64_t number;
    std::shared_ptr<optim::StepOutcome> outcome;
    std::vector<compat::WeakTensor> parameters;
    /// Whether a layer has moved to fp32 since the last step, which may end the overflows.
    bool follows_decision;
  };

  void take_in(const Step& step);
  const char* advice() const;

  Context& context_;
  std::optional<kernels::LossScalePolicy> policy_;
  std::deque<Step> pending_;
  env::WarningOnce first_skip_warning_;
  int64_t decisions_seen_ = 0;
  int64_t steps_ = 0;
  int64_t skipped_steps_ = 0;
};

}  // namespace mezzo::detail::amp
