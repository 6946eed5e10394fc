// Note [Sessions]
// A Trainer turns a gradient into an update. A Session is what a config adds around that: which
// steps update, with what rate and clip, and what is logged. An engine has one of its own, and a
// converted program has one if MEZZO_CONFIG is set.
#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "amp/trainer.h"
#include "config/config.h"
#include "env/stopwatch.h"
#include "env/warnings.h"
#include "optim/step_outcome.h"
#include "session/accumulator.h"
#include "session/deferred_clips.h"
#include "session/optimizer_states.h"
#include "session/progress.h"
#include "session/reporter.h"
#include "session/session_state.h"

namespace mezzo::detail::session {

class Context;

class Session {
 public:
  /// An engine divides the loss by the accumulation steps, and clears the gradients. A converted
  /// program's gradients are its own to read and clear, so their sum is kept apart and divided.
  enum class Caller { engine, converted_program };

  /// Makes one update, clipped to the norm if there is one. Its outcome may be null.
  using Update =
      c10::function_ref<std::shared_ptr<optim::StepOutcome>(std::optional<double> max_norm)>;

  /// `context` must have a config.
  Session(Context& context, Caller caller);

  const config::Config& config() const { return config_; }
  bool scales_loss() const { return trainer_.scales_loss(); }
  /// The keys that make a step differ from the program's own, for messages. Empty if none does.
  std::string step_keys() const;

  /// For a converted program.
  void before_backward();
  /// For an engine, with the loss that it has divided.
  void before_backward(const torch::optim::Optimizer& optimizer, const at::Tensor& loss);

  /// Whether an engine's backward has come since its last step.
  bool awaits_step() const { return backward_calls_ > 0; }

  /// Arranges that `clip` counts once, on the whole gradient. Returns whether it should act now.
  bool prepare_clip(const std::vector<at::Tensor>& parameters, const Clip& clip);

  StepResult step(torch::optim::Optimizer& optimizer, Update update);

  bool next_step_updates(const torch::optim::Optimizer& optimizer);
  /// Overrides the count of micro-batches, until it is given nothing.
  void force_boundary(std::optional<bool> updates);
  bool forces_update() const { return forced_boundary_.value_or(false); }
  /// Drops the micro-batches since the last update.
  void discard(const torch::optim::Optimizer& optimizer);

  /// With `wait` every outcome is in it.
  Progress progress(const torch::optim::Optimizer& optimizer, bool wait);
  /// That of the next update.
  double rate(const torch::optim::Optimizer& optimizer, size_t group);
  /// Makes an engine's micro-batches so far the same on all ranks, so that they can be saved.
  void average_pending(const torch::optim::Optimizer& optimizer);
  SessionState state(const torch::optim::Optimizer& optimizer);
  void restore(const torch::optim::Optimizer& optimizer, const SessionState& saved);

 private:
  void hold(const std::vector<at::Tensor>& parameters, const torch::optim::Optimizer& optimizer);
  bool never_accumulates() const;
  bool is_due(int64_t pending_steps) const;
  void drop_pending(OptimizerState& state, const std::vector<at::Tensor>& parameters);
  std::shared_ptr<optim::StepOutcome> run_update(OptimizerState& state,
                                                 torch::optim::Optimizer& optimizer, Update update);
  void report(OptimizerState& state, const torch::optim::Optimizer& optimizer);

  Context& context_;
  const config::Config& config_;
  amp::Trainer& trainer_;
  Caller caller_;
  std::shared_ptr<env::Stopwatch> stopwatch_;
  // An optimizer's own step may call mezzo::step on one that it wraps.
  std::recursive_mutex mutex_;
  bool is_updating_ = false;
  std::optional<bool> forced_boundary_;
  std::atomic<int64_t> backward_calls_{0};
  env::WarningOnce missing_steps_warning_;
  OptimizerStates states_;
  Accumulator accumulator_;
  DeferredClips deferred_clips_;
  Reporter reporter_;
};

}  // namespace mezzo::detail::session
