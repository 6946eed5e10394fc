#pragma once

#include <bitset>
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

  /// This many skips in a row of one optimizer end the run, and so do more than this many among
  /// twice as many steps. The same holds for the failed checks of one leaf.
  static constexpr int kMostSkips = 20;

  /// Nothing if the loss is not scaled.
  void set_policy(const std::optional<kernels::LossScalePolicy>& policy) { policy_ = policy; }

  /// Goes on from a checkpoint. Earlier steps can no longer stop the run.
  void resume(int64_t steps);

  /// `parameters` are those that the outcome's first_non_finite counts, and not empty.
  void add(std::shared_ptr<optim::StepOutcome> outcome, const std::vector<at::Tensor>& parameters);

  /// For a checked backward pass over `leaves`. Throws mezzo::Error to stop the run.
  void add_failed_check(const std::vector<at::Tensor>& leaves, const std::string& first_non_finite);
  void add_passed_check(const std::vector<at::Tensor>& leaves);

  /// Takes in the outcomes that need no long wait, or all of them. Throws mezzo::Error to stop the
  /// run.
  void collect(bool wait);

  int64_t skipped_steps() const { return skipped_steps_; }

 private:
  struct Step {
    int64_t number;
    std::shared_ptr<optim::StepOutcome> outcome;
    std::vector<compat::WeakTensor> parameters;
    /// A layer has moved to fp32 since the last step, which may be the cure.
    bool follows_decision;
  };

  struct History {
    void add(bool was_skipped);
    bool is_hopeless() const { return streak >= kMostSkips || latest.count() > kMostSkips; }
    /// As in "the last 20 steps".
    std::string failures(const char* things) const;

    std::bitset<size_t{2} * kMostSkips> latest;
    size_t length = 0;
    int streak = 0;
  };

  void take_in(const Step& step);
  const char* advice() const;

  Context& context_;
  std::optional<kernels::LossScalePolicy> policy_;
  std::deque<Step> pending_;
  /// An optimizer is known by its first parameter, since the object itself may be rebuilt.
  compat::WeakTensorMap<History> skips_;
  compat::WeakTensorMap<History> failed_checks_;
  env::WarningOnce first_skip_warning_;
  int64_t decisions_seen_ = 0;
  int64_t steps_ = 0;
  int64_t skipped_steps_ = 0;
};

}  // namespace mezzo::detail::amp
