#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "amp/checked_pass.h"
#include "amp/found_inf.h"
#include "amp/gradients.h"
#include "amp/loss_scaler.h"
#include "amp/scale_search.h"
#include "amp/skip_counter.h"
#include "env/device_value.h"
#include "mezzo/training.h"
#include "optim/step_outcome.h"
#include "torch_compat/graph_survey.h"
#include "zero/backward_call.h"

namespace mezzo::detail::amp {

class Context;

/// A clip of the L2 norm of all the gradients of a step.
struct StepClip {
  double max_norm;
  /// Whether `.grad()` must hold the clipped values afterwards. No gradient may then be sharded.
  bool is_in_place = false;
};

/// Runs backward passes and optimizer steps under a loss scale, and skips steps that overflow. Its
/// state is per parameter, so it holds no model or optimizer. A mutex serializes its calls.
class Trainer {
 public:
  using Backward = RunBackward;

  /// While one lives, backward() acts as checked_backward(). That holds on every thread, since a
  /// closure may use several.
  class Checking {
   public:
    explicit Checking(Trainer& trainer) : trainer_(trainer), failures_before_(trainer.failures_) {
      ++trainer_.checking_;
    }
    Checking(const Checking&) = delete;
    Checking& operator=(const Checking&) = delete;
    ~Checking() { --trainer_.checking_; }

    bool any_failed() const { return trainer_.failures_ != failures_before_; }

   private:
    Trainer& trainer_;
    int64_t failures_before_;
  };

  explicit Trainer(Context& context);

  /// Starts the loss scales afresh. With no policy the loss is not scaled, but gradients are still
  /// checked.
  void set_policy(const std::optional<kernels::LossScalePolicy>& policy);

  void backward(const zero::BackwardCall& call, const Backward& run);
  void checked_backward(const zero::BackwardCall& call, const Backward& run);
  std::vector<at::Tensor> grad(const zero::BackwardCall& call, const GradientSource& run);

  /// `returned` receives what the optimizer's own step returns, if that is called. The outcome is
  /// null if no parameter has a gradient.
  std::shared_ptr<optim::StepOutcome> step(torch::optim::Optimizer& optimizer,
                                           std::optional<StepClip> clip,
                                           at::Tensor* returned = nullptr);
  /// Makes the step decision without updating. Returns false for a skip. Waits for the device.
  bool admits_step(const torch::optim::Optimizer& optimizer);

  /// See FoundInfFlags::carry.
  void carry_found_inf(const std::vector<at::Tensor>& parameters);
  void take_back_found_inf(const std::vector<at::Tensor>& parameters);

  bool scales_loss() const { return scaler_.has_value(); }
  double loss_scale();
  int64_t skipped_steps();

  std::optional<kernels::LossScale> scale_state();
  /// Resumes from a checkpoint, and clears the found_inf flags.
  void resume(int64_t steps, const std::optional<kernels::LossScale>& scale);

 private:
  struct StepDecision {
    Gradients gradients;
    env::DeviceSummary summary;
    std::shared_ptr<optim::StepOutcome> outcome;
  };

  std::unique_lock<std::recursive_mutex> take_turn(const char* caller);
  StepDecision decide_step(const std::vector<at::Tensor>& parameters,
                           std::optional<double> max_norm);
  bool needs_no_care(const zero::BackwardCall& call);
  bool wants_search(const zero::BackwardCall& call, c10::Device home) const;
  void backward_with_search(const zero::BackwardCall& call, const compat::GraphSurvey& graph,
                            const Backward& run);
  void take_searched_scale(kernels::LossScale state, float found);
  void collect_outcomes(bool wait);
  float ceiling_for(const zero::BackwardCall& call) const;
  void record_check(const std::vector<at::Tensor>& leaves, const std::vector<at::Tensor>& targets,
                    std::optional<size_t> first_non_finite);

  Context& context_;
  // An optimizer's own step may call mezzo::step on one that it wraps.
  std::recursive_mutex mutex_;
  std::optional<LossScaler> scaler_;
  SearchSchedule search_;
  // Two scales, since a mean loss and the seeds given to `grad` can differ by orders of magnitude.
  CheckedPass checked_backward_{std::nullopt};
  CheckedPass checked_grad_{std::nullopt};
  bool last_backward_was_checked_ = false;
  bool has_needed_care_ = false;
  /// False after a pass that was LibTorch's own, which says nothing about the scale.
  bool has_scaled_ = true;
  /// Whether a backward pass has come since the last step, even one that only accumulated.
  bool awaits_step_ = false;
  /// Whether the program threw away an overflowed gradient. The scale drops for that in the next
  /// pass that all ranks make.
  bool found_overflow_ = false;
  std::atomic<int> checking_{0};
  std::atomic<int64_t> failures_{0};
  FoundInfFlags found_inf_;
  SkipCounter skip_counter_;
};

StepResult result_of(std::shared_ptr<optim::StepOutcome> outcome);

/// Empty unless the settings scale the loss.
std::optional<kernels::LossScalePolicy> loss_scale_policy(Context& context);

}  // namespace mezzo::detail::amp
