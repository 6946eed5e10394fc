#include "session/session.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

#include "autocast/precision/decisions.h"
#include "env/stopwatch.h"
#include "env/warnings.h"
#include "optim/parameters.h"
#include "session/context.h"
#include "session/lr_scheduler.h"

namespace mezzo::detail::session {

Session::Session(Context& context, int64_t divisor)
    : context_(context),
      config_(*context.config()),
      trainer_(context.trainer()),
      states_(context, config_),
      accumulator_(context, divisor),
      reporter_(context, config_.logging, context.settings().stopwatch) {}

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
  if (!can_accumulate() && !config_.scheduler) return;
  for (const at::Tensor& each : states_.hold(parameters, optimizer)) accumulator_.set_sum(each, {});
}

void Session::drop_pending(OptimizerState& state, const std::vector<at::Tensor>& parameters) {
  state.progress.pending_steps = 0;
  accumulator_.forget(parameters);
  for (const at::Tensor& parameter : parameters) context_.training(parameter).deferred_clips = {};
  reporter_.drop_losses();
  // If one of their found_inf flags is set, the next backward pass lowers the scale.
  trainer_.take_back_found_inf(parameters);
}

bool Session::prepare_clip(const std::vector<at::Tensor>& parameters, const Clip& clip) {
  // A closure's threads may clip in the middle of a step, so this comes before the lock.
  if (!can_accumulate()) return true;
  const std::lock_guard lock(mutex_);
  if (is_updating_) return true;

  std::vector<const OptimizerState*> active;
  for (const at::Tensor& parameter : parameters) {
    const OptimizerState* state = states_.holder_of(parameter);
    if (state == nullptr || !takes_part(parameter)) continue;
    if (active.empty() || active.back() != state) active.push_back(state);
  }
  ClipTiming timing;
  for (const at::Tensor& parameter : parameters) {
    const OptimizerState* state = states_.holder_of(parameter);
    if (state != nullptr && std::find(active.begin(), active.end(), state) == active.end())
      continue;
    const int64_t pending_steps = state != nullptr ? state->progress.pending_steps : 0;
    (is_due(pending_steps) ? timing.due : timing.early).push_back(parameter);
    if (is_due(pending_steps) && pending_steps > 0) timing.summed.push_back(parameter);
  }
  cancel_clip(context_, timing.due, clip.kind);
  if (!timing.early.empty()) defer_clip(context_, timing.early, clip);
  return arrange_clip(timing);
}

StepResult Session::step(torch::optim::Optimizer& optimizer, Update update) {
  const std::lock_guard lock(mutex_);
  const std::vector<at::Tensor> parameters = optim::distinct_parameters_of(optimizer);
  if (is_updating_ || parameters.empty()) return amp::result_of(update(std::nullopt));

  std::optional<env::Lap> lap(std::in_place, context_.settings().stopwatch.get(), env::Phase::step);
  hold(parameters, optimizer);
  const std::shared_ptr<OptimizerState> state = states_.of(optimizer);
  Progress& progress = state->progress;
  if (count_step() && config_.batch.samples) {
    progress.global_samples += *config_.batch.samples / config_.batch.accumulation_steps;
  }
  if (!is_due(progress.pending_steps)) {
    ++progress.pending_steps;
    accumulate(parameters);
    return StepResult::accumulated();
  }

  if (progress.pending_steps > 0) {
    run_deferred_clips(context_, parameters);
    accumulator_.complete(parameters);
    trainer_.take_back_found_inf(parameters);
    progress.pending_steps = 0;
  }
  progress.clips = own_clips_.of(parameters);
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
  update.gradient_norm = state.progress.unclipped_norm();
  reporter_.report(update);
}

bool Session::next_step_updates(const torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  return is_due(states_.of(optimizer)->progress.pending_steps);
}

void Session::discard(const torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  drop_pending(*states_.of(optimizer), optim::distinct_parameters_of(optimizer));
}

void Session::report_unused_micro_batches() {
  // At exit, another thread may be in the middle of a step.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !context_.job.is_main_rank()) return;
  int64_t unused = 0;
  for (const auto& state : states_.all()) unused = std::max(unused, state->progress.pending_steps);
  if (unused == 0) return;
  env::print_warning(
      c10::str("training ended after ", unused, " of the ", config_.batch.accumulation_steps,
               " micro-batches of an update, so the weights lack what those would "
               "have taught. Train for a multiple of gradient_accumulation_steps, or "
               "resume from a saved optimizer."));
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

void Session::publish_sums(const torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  accumulator_.publish(optim::distinct_parameters_of(optimizer));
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
  state.optimizer_number = states_.of(optimizer)->number;
  state.pending_steps = now.pending_steps;
  for (const at::Tensor& parameter : optim::parameters_of(optimizer)) {
    state.pending_gradients.push_back(accumulator_.sum_of(parameter));
  }
  return state;
}

void Session::restore(const torch::optim::Optimizer& optimizer, const SessionState& saved) {
  const std::lock_guard lock(mutex_);
  const std::vector<at::Tensor> parameters = optim::parameters_of(optimizer);
  // A program may load several optimizers of the same parameters, which is not taking turns.
  states_.forget_turns(parameters);
  hold(optim::distinct(parameters), optimizer);
  states_.forget_turns(parameters);
  discard(optimizer);
  OptimizerState& state = *states_.of(optimizer);
  if (saved.optimizer_number > 0) states_.renumber(state, saved.optimizer_number);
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
