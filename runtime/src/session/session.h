// Note [Sessions]
// A Trainer turns a gradient into an update. A Session is what a config adds around that: which
// steps update, with what rate and clip, and what is logged. An engine has one of its own, and a
// converted program has one if MEZZO_CONFIG is set.
#pragma once

#include <c10/util/FunctionRef.h>

#include <memory>
#include <mutex>
#include <optional>

#include "amp/trainer.h"
#include "config/config.h"
#include "optim/step_outcome.h"
#include "session/accumulator.h"
#include "session/deferred_clips.h"
#include "session/optimizer_states.h"
#include "session/own_clips.h"
#include "session/progress.h"
#include "session/reporter.h"
#include "session/session_state.h"
#include "zero/backward_call.h"

namespace mezzo::detail::session {

class Context;

class Session {
 public:
  /// Makes one update, clipped to `max_norm` if that is set. It may return null.
  using Update =
      c10::function_ref<std::shared_ptr<optim::StepOutcome>(std::optional<double> max_norm)>;

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  const config::Config& config() const { return config_; }
  bool scales_loss() const { return trainer_.scales_loss(); }
  /// Lists the config keys that change what a step does, for messages. Empty if none is set.
  std::string step_keys() const;

  /// Tells `call` how its gradients will be used.
  virtual void before_backward(zero::BackwardCall& call) = 0;
  /// Whether an engine's backward has come since its last step.
  virtual bool awaits_step() const { return false; }

  /// Makes `clip` affect training once, on the batch's gradient. Returns whether to clip now.
  bool prepare_clip(const std::vector<at::Tensor>& parameters, const Clip& clip);
  OwnClips& own_clips() { return own_clips_; }

  StepResult step(torch::optim::Optimizer& optimizer, Update update);

  bool next_step_updates(const torch::optim::Optimizer& optimizer);
  /// Drops the micro-batches since the last update.
  virtual void discard(const torch::optim::Optimizer& optimizer);
  /// For the end of a run. Prints how many micro-batches no update has followed.
  void report_unused_micro_batches();

  /// With `wait`, the counts include the updates whose outcome is still on the device.
  Progress progress(const torch::optim::Optimizer& optimizer, bool wait);
  /// The learning rate of the next update.
  double rate(const torch::optim::Optimizer& optimizer, size_t group);
  /// Lets one rank take the state() alone, after a restore(). All ranks call it.
  void publish_sums(const torch::optim::Optimizer& optimizer);
  /// In an engine, all ranks must call it if a pending gradient is sharded.
  SessionState state(const torch::optim::Optimizer& optimizer);
  void restore(const torch::optim::Optimizer& optimizer, const SessionState& saved);

 protected:
  /// `context` must have a config. The batch's gradient is the sum divided by `divisor`.
  Session(Context& context, int64_t divisor);

  /// A clip's parameters, by where their optimizers are in the batch.
  struct ClipTiming {
    /// More micro-batches are to come.
    std::vector<at::Tensor> early;
    /// The next step is an update.
    std::vector<at::Tensor> due;
    /// The parameters in `due` whose optimizer has earlier micro-batches.
    std::vector<at::Tensor> summed;
  };

  /// If it is false, every step is an update.
  virtual bool can_accumulate() const = 0;
  virtual bool is_due(int64_t pending_steps) const {
    return pending_steps + 1 >= config_.batch.accumulation_steps;
  }
  /// Whether the parameter's optimizer has a part in this micro-batch.
  virtual bool takes_part(const at::Tensor& parameter) const = 0;
  /// Gives the parameters the gradients that a clip should see. Returns whether to clip now.
  virtual bool arrange_clip(const ClipTiming& timing) = 0;
  /// Is called at each step. Returns whether a micro-batch came before that step.
  virtual bool count_step() = 0;
  /// Adds the gradients of a micro-batch that is not the last to the sums.
  virtual void accumulate(const std::vector<at::Tensor>& parameters) = 0;

  void drop_pending(OptimizerState& state, const std::vector<at::Tensor>& parameters);

  Context& context_;
  const config::Config& config_;
  amp::Trainer& trainer_;
  // An optimizer's own step may call mezzo::step on one that it wraps.
  std::recursive_mutex mutex_;
  OptimizerStates states_;
  Accumulator accumulator_;
  Reporter reporter_;

 private:
  void hold(const std::vector<at::Tensor>& parameters, const torch::optim::Optimizer& optimizer);
  std::shared_ptr<optim::StepOutcome> run_update(OptimizerState& state,
                                                 torch::optim::Optimizer& optimizer, Update update);
  void report(OptimizerState& state, const torch::optim::Optimizer& optimizer);

  OwnClips own_clips_;
  bool is_updating_ = false;
};

}  // namespace mezzo::detail::session
