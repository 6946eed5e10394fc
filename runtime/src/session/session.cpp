#include "session/session.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

#include "autocast/precision/decisions.h"
#include "env/stopwatch.h"
#include "optim/parameters.h"
#include "optim/step_outcome.h"
#include "session/context.h"
#include "session/lr_scheduler.h"
#include "zero/averaging.h"

namespace mezzo::detail::session {

Session::Session(Context& context, Caller caller)
    : context_(context),
      config_(*context.config()),
      trainer_(context.trainer()),
      caller_(caller),
      stopwatch_(context.settings().stopwatch),
      states_(context, config_),
      accumulator_(context, caller == Caller::engine ? 1 : config_.batch.accumulation_steps),
      reporter_(context, config_.logging, stopwatch_) {}

std::string Session::step_keys() const {
  std::string keys;
  const auto add = [&](const char* key) { keys += (keys.empty() ? "" : ", ") + std::string(key); };
  if (config_.batch.accumulation_steps > 1) add("gradient_accumulation_steps");
  if (config_.gradient_clipping) add("gradient_clipping");
  if (config_.scheduler) add("scheduler");
  return keys;
}

void Session::hold(const std::vector<at::Tensor>& parameters,
                   const torch::optim::Optimizer& optimizer) {
  if (never_accumulates() && !config_.scheduler) return;
  for (const at::Tensor& each : states_.hold(parameters, optimizer)) accumulator_.set_sum(each, {});
}

bool Session::is_due(int64_t pending_steps) const {
  return forced_boundary_.value_or(pending_steps + 1 >= config_.batch.accumulation_steps);
}

// Backward and clips take no lock then, since a closure's threads may run them in the middle of a
// step.
bool Session::never_accumulates() const {
  return caller_ == Caller::converted_program && config_.batch.accumulation_steps == 1;
}

void Session::before_backward() {
  if (never_accumulates()) return;
  const std::lock_guard lock(mutex_);
  // A program that will not step on a gradient that is not finite would wait for ever.
  for (const at::Tensor& overflowed : accumulator_.reopen()) {
    OptimizerState* state = states_.holder_of(overflowed);
    if (state != nullptr && state->progress.pending_steps > 0) {
      drop_pending(*state, states_.held_by(*state));
    }
  }
}

void Session::before_backward(const torch::optim::Optimizer& optimizer, const at::Tensor& loss) {
  const std::lock_guard lock(mutex_);
  const int64_t steps = config_.batch.accumulation_steps;
  if (++backward_calls_ == steps && steps > 1 && !forced_boundary_) {
    missing_steps_warning_.print(
        "Engine::backward was called " + std::to_string(steps) +
        " times with no step between, which counts as one micro-batch. If they are "
        "several, call step after each: the engine accumulates by itself.");
  }
  reporter_.add_loss(loss);
  if (states_.of(optimizer)->progress.pending_steps > 0) {
    accumulator_.move_to_grads(optim::distinct_parameters_of(optimizer));
  }
}

void Session::drop_pending(OptimizerState& state, const std::vector<at::Tensor>& parameters) {
  state.progress.pending_steps = 0;
  accumulator_.forget(parameters);
  deferred_clips_.forget(parameters);
  reporter_.drop_losses();
  // The next backward pass lowers the scale if any of them is set.
  trainer_.take_back_found_inf(parameters);
}

bool Session::prepare_clip(const std::vector<at::Tensor>& parameters, const Clip& clip) {
  if (never_accumulates()) return true;
  const std::lock_guard lock(mutex_);
  if (is_updating_) return true;
  // An optimizer with no gradient at all has no part in this iteration.
  std::vector<const OptimizerState*> active;
  for (const at::Tensor& parameter : parameters) {
    const OptimizerState* state = states_.holder_of(parameter);
    if (state == nullptr || (caller_ != Caller::engine && !parameter.grad().defined())) continue;
    if (active.empty() || active.back() != state) active.push_back(state);
  }
  std::vector<at::Tensor> early, whole, due;
  for (const at::Tensor& parameter : parameters) {
    const OptimizerState* state = states_.holder_of(parameter);
    if (state != nullptr && std::find(active.begin(), active.end(), state) == active.end())
      continue;
    const int64_t pending_steps = state != nullptr ? state->progress.pending_steps : 0;
    (is_due(pending_steps) ? due : early).push_back(parameter);
    if (is_due(pending_steps) && pending_steps > 0) whole.push_back(parameter);
  }
  deferred_clips_.cancel(due, clip.kind);
  if (!early.empty()) deferred_clips_.defer(early, clip);
  if (caller_ == Caller::engine) {
    accumulator_.complete(optim::distinct(whole));
    return early.empty();
  }
  // Acting now would take the reduction that stage 1 saves.
  if (due.empty() && zero::has_local_parts(context_, early)) return false;
  zero::reduce_replicated_gradients(context_, early);
  // The program gets what it asked for, since it may read these or update them by hand.
  accumulator_.snapshot(early);
  accumulator_.preview(whole);
  return true;
}

StepResult Session::step(torch::optim::Optimizer& optimizer, Update update) {
  const std::lock_guard lock(mutex_);
  const std::vector<at::Tensor> parameters = optim::distinct_parameters_of(optimizer);
  if (is_updating_ || parameters.empty()) return amp::result_of(update(std::nullopt));

  std::optional<env::Lap> lap(std::in_place, stopwatch_.get(), env::Phase::step);
  hold(parameters, optimizer);
  const std::shared_ptr<OptimizerState> state = states_.of(optimizer);
  Progress& progress = state->progress;
  const bool has_batch = backward_calls_.exchange(0) > 0 || caller_ == Caller::converted_program;
  if (has_batch && config_.batch.samples) {
    progress.global_samples += *config_.batch.samples / config_.batch.accumulation_steps;
  }
  if (!is_due(progress.pending_steps)) {
    ++progress.pending_steps;
    // A converted program's sum is of averages, since its next backward pass leaves it out.
    if (caller_ == Caller::converted_program)
      zero::reduce_replicated_gradients(context_, parameters);
    trainer_.carry_found_inf(parameters);
    accumulator_.add(parameters, /*takes=*/caller_ == Caller::engine);
    return StepResult::accumulated();
  }

  if (progress.pending_steps > 0) {
    deferred_clips_.run(parameters);
    accumulator_.complete(parameters);
    trainer_.take_back_found_inf(parameters);
    progress.pending_steps = 0;
  }
  const std::shared_ptr<optim::StepOutcome> outcome = run_update(*state, optimizer, update);
  progress.add_update(outcome);
  lap.reset();
  if (reporter_.wants(progress.global_steps)) report(*state, optimizer);
  return amp::result_of(outcome);
}

std::shared_ptr<optim::StepOutcome> Session::run_update(OptimizerState& state,
                                                        torch::optim::Optimizer& optimizer,
                                                        Update update) {
  state.progress.collect(/*wait=*/state.rates.is_on());
  const LrScheduler::ScopedRates rates =
      state.rates.apply(optimizer, state.progress.scheduled_updates);
  is_updating_ = true;
  const auto updated = c10::make_scope_exit([&] { is_updating_ = false; });
  return update(config_.gradient_clipping);
}

void Session::report(OptimizerState& state, const torch::optim::Optimizer& optimizer) {
  state.progress.collect(/*wait=*/true);
  UpdateReport update;
  update.optimizer_number = state.number;
  update.step = state.progress.global_steps;
  update.skipped_steps = state.progress.skipped_steps;
  if (config_.batch.samples) update.samples = state.progress.global_samples;
  update.rate = rate(optimizer, 0);
  if (scales_loss()) update.loss_scale = trainer_.loss_scale();
  update.gradient_norm = state.progress.gradient_norm;
  reporter_.report(update);
}

bool Session::next_step_updates(const torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  return is_due(states_.of(optimizer)->progress.pending_steps);
}

void Session::force_boundary(std::optional<bool> updates) {
  const std::lock_guard lock(mutex_);
  forced_boundary_ = updates;
}

void Session::discard(const torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  drop_pending(*states_.of(optimizer), optim::distinct_parameters_of(optimizer));
  backward_calls_ = 0;
}

Progress Session::progress(const torch::optim::Optimizer& optimizer, bool wait) {
  const std::lock_guard lock(mutex_);
  Progress& progress = states_.of(optimizer)->progress;
  progress.collect(wait);
  return progress;
}

double Session::rate(const torch::optim::Optimizer& optimizer, size_t group) {
  const std::lock_guard lock(mutex_);
  OptimizerState& state = *states_.of(optimizer);
  state.progress.collect(/*wait=*/state.rates.is_on());
  return state.rates.rate(optimizer, state.progress.scheduled_updates, group);
}

void Session::average_pending(const torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  if (!context_.job.is_distributed() || states_.of(optimizer)->progress.pending_steps == 0) return;
  const std::vector<at::Tensor> parameters = optim::distinct_parameters_of(optimizer);
  accumulator_.move_to_grads(parameters);
  zero::reduce_gradients(context_, parameters);
  accumulator_.add(parameters, /*takes=*/true);
}

SessionState Session::state(const torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  const Progress now = progress(optimizer, /*wait=*/true);
  SessionState state;
  state.global_steps = now.global_steps;
  state.skipped_steps = now.skipped_steps;
  state.global_samples = now.global_samples;
  state.loss_scale = trainer_.scale_state();
  state.decisions = autocast::saved_decisions(context_);
  state.scheduled_updates = now.scheduled_updates;
  state.program_sets_rates = states_.of(optimizer)->rates.program_sets_rates(optimizer);
  state.accumulation_steps = config_.batch.accumulation_steps;
  state.pending_steps = now.pending_steps;
  for (const at::Tensor& parameter : optim::parameters_of(optimizer)) {
    state.pending_gradients.push_back(accumulator_.sum_of(parameter));
  }
  return state;
}

void Session::restore(const torch::optim::Optimizer& optimizer, const SessionState& saved) {
  const std::lock_guard lock(mutex_);
  const std::vector<at::Tensor> parameters = optim::parameters_of(optimizer);
  hold(optim::distinct(parameters), optimizer);
  discard(optimizer);
  OptimizerState& state = *states_.of(optimizer);
  state.progress = {};
  state.progress.global_steps = saved.global_steps;
  state.progress.skipped_steps = saved.skipped_steps;
  state.progress.global_samples = saved.global_samples;
  state.progress.scheduled_updates = saved.scheduled_updates;
  state.progress.pending_steps = saved.pending_steps;
  state.rates = LrScheduler(config_, saved.program_sets_rates);
  autocast::restore_decisions(context_, saved.decisions);
  trainer_.resume(saved.global_steps, saved.loss_scale);
  for (size_t i = 0; i < std::min(parameters.size(), saved.pending_gradients.size()); ++i) {
    accumulator_.set_sum(parameters[i], saved.pending_gradients[i]);
  }
}

}  // namespace mezzo::detail::session
