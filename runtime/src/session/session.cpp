#include "session/session.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

#include "mezzo/error.h"
#include "support/environment.h"
#include "support/optimizers.h"
#include "support/settings.h"

namespace mezzo::detail {

Session::Session(const config::Config& config, Trainer& trainer, Caller caller,
                 std::shared_ptr<Stopwatch> stopwatch)
    : config_(config),
      trainer_(trainer),
      caller_(caller),
      stopwatch_(std::move(stopwatch)),
      accumulator_(caller == Caller::engine ? 1 : config.batch.accumulation_steps),
      reporter_(config.logging, stopwatch_) {}

std::string Session::step_keys() const {
  std::string keys;
  const auto add = [&](const char* key) { keys += (keys.empty() ? "" : ", ") + std::string(key); };
  if (config_.batch.accumulation_steps > 1) add("gradient_accumulation_steps");
  if (config_.gradient_clipping) add("gradient_clipping");
  if (config_.scheduler) add("scheduler");
  return keys;
}

const std::shared_ptr<Session::Track>& Session::track_of(const torch::optim::Optimizer& optimizer) {
  std::shared_ptr<Track>& track = tracks_[first_parameter_of(optimizer)];
  if (!track) track = std::make_shared<Track>(Track{++track_count_, {}, RateKeeper(config_)});
  return track;
}

// One change of optimizer is a rebuild or a new phase. Two close together are a shared parameter.
void Session::hold(const std::vector<at::Tensor>& parameters,
                   const torch::optim::Optimizer& optimizer) {
  const int64_t steps = config_.batch.accumulation_steps;
  if (steps == 1 && !config_.scheduler) return;
  const std::shared_ptr<Track>& track = track_of(optimizer);
  for (size_t i = 0; i < parameters.size(); ++i) {
    Holder& holder = holders_[parameters[i]];
    if (holder.steps_held) ++*holder.steps_held;
    const bool matters = steps > 1 || holder.track == track;
    if (holder.optimizer != nullptr && holder.optimizer != &optimizer && matters) {
      if (holder.steps_held && *holder.steps_held <= steps) {
        throw Error(describe_parameter(parameters[i], i) +
                    " is in two optimizers that take turns, and the accumulation or schedule in " +
                    config_.name +
                    " cannot tell their steps apart.\nGive each optimizer a mezzo::Engine, or "
                    "remove gradient_accumulation_steps and scheduler.");
      }
      holder.steps_held = 0;
    }
    if (holder.track && holder.track != track) accumulator_.set_sum(parameters[i], {});
    holder.track = track;
    holder.optimizer = &optimizer;
  }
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
  for (const at::Tensor& parameter : accumulator_.reopen()) {
    // The program saw the whole gradient, and gave up the update.
    if (const Holder* holder = holders_.find(parameter)) holder->track->progress.pending_steps = 0;
  }
}

void Session::before_backward(const torch::optim::Optimizer& optimizer, const at::Tensor& loss) {
  const std::lock_guard lock(mutex_);
  reporter_.add_loss(loss);
  if (track_of(optimizer)->progress.pending_steps > 0) {
    accumulator_.lend(distinct_parameters_of(optimizer));
  }
}

void Session::complete(const std::vector<at::Tensor>& parameters) {
  accumulator_.complete(parameters);
  trainer_.take_back_marks(parameters);
}

std::vector<at::Tensor> Session::prepare_clip(const std::vector<at::Tensor>& parameters) {
  if (never_accumulates()) return parameters;
  const std::lock_guard lock(mutex_);
  if (is_updating_) return parameters;
  const auto pending_steps_of = [&](const at::Tensor& parameter) -> std::optional<int64_t> {
    const Holder* holder = holders_.find(parameter);
    if (holder == nullptr) return std::nullopt;
    return holder->track->progress.pending_steps;
  };
  // A parameter that no optimizer has stepped is clipped when those beside it are.
  std::optional<int64_t> otherwise;
  for (size_t i = 0; !otherwise && i < parameters.size(); ++i) {
    otherwise = pending_steps_of(parameters[i]);
  }
  std::vector<at::Tensor> due, accumulated;
  for (const at::Tensor& parameter : parameters) {
    const std::optional<int64_t> pending_steps = pending_steps_of(parameter);
    if (!is_due(pending_steps.value_or(otherwise.value_or(0)))) continue;
    due.push_back(parameter);
    if (pending_steps > 0) accumulated.push_back(parameter);
  }
  complete(distinct(accumulated));
  return due;
}

StepResult Session::step(torch::optim::Optimizer& optimizer, Update update) {
  const std::lock_guard lock(mutex_);
  const std::vector<at::Tensor> parameters = distinct_parameters_of(optimizer);
  if (is_updating_ || parameters.empty()) return result_of(update(std::nullopt));

  std::optional<Lap> lap(std::in_place, stopwatch_.get(), Phase::step);
  hold(parameters, optimizer);
  const std::shared_ptr<Track> track = track_of(optimizer);
  Progress& progress = track->progress;
  if (const auto samples = config_.batch.samples) {
    progress.global_samples += *samples / config_.batch.accumulation_steps;
  }
  if (!is_due(progress.pending_steps)) {
    ++progress.pending_steps;
    trainer_.carry_marks(parameters);
    accumulator_.add(parameters, /*takes=*/caller_ == Caller::engine);
    return StepResult::accumulated();
  }

  if (std::exchange(progress.pending_steps, 0) > 0) complete(parameters);
  accumulator_.forget(parameters);
  if (track->rates.is_on()) set_rates(*track, optimizer, /*wait=*/true);
  is_updating_ = true;
  const auto updated = c10::make_scope_exit([&] { is_updating_ = false; });
  const std::shared_ptr<StepOutcome> outcome = update(config_.gradient_clipping);
  progress.add_update(outcome);
  set_rates(*track, optimizer, /*wait=*/false);
  lap.reset();
  if (reporter_.wants(progress.global_steps)) report(*track, optimizer);
  return result_of(outcome);
}

// Without waiting, the updates that are still in flight are taken to be applied.
void Session::set_rates(Track& track, torch::optim::Optimizer& optimizer, bool wait) {
  Progress& progress = track.progress;
  progress.settle(wait);
  track.rates.apply(optimizer,
                    progress.scheduled_updates + static_cast<int64_t>(progress.unsettled.size()));
}

void Session::report(Track& track, torch::optim::Optimizer& optimizer) {
  set_rates(track, optimizer, /*wait=*/true);
  UpdateReport update;
  update.optimizer_number = track.number;
  update.step = track.progress.global_steps;
  update.skipped_steps = track.progress.skipped_steps;
  if (config_.batch.samples) update.samples = track.progress.global_samples;
  update.rate = optimizer.param_groups().front().options().get_lr();
  if (scales_loss()) update.loss_scale = trainer_.loss_scale();
  update.gradient_norm = track.progress.gradient_norm;
  reporter_.report(update);
}

bool Session::next_step_updates(const torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  return is_due(track_of(optimizer)->progress.pending_steps);
}

void Session::force_boundary(std::optional<bool> updates) {
  const std::lock_guard lock(mutex_);
  forced_boundary_ = updates;
}

void Session::discard(const torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  const std::vector<at::Tensor> parameters = distinct_parameters_of(optimizer);
  accumulator_.forget(parameters);
  // They go with the gradients, and the next backward pass lowers the scale if any is set.
  trainer_.take_back_marks(parameters);
  track_of(optimizer)->progress.pending_steps = 0;
}

Progress Session::progress(torch::optim::Optimizer& optimizer, bool wait) {
  const std::lock_guard lock(mutex_);
  Track& track = *track_of(optimizer);
  if (wait) set_rates(track, optimizer, wait);
  return track.progress;
}

SessionState Session::state(torch::optim::Optimizer& optimizer) {
  const std::lock_guard lock(mutex_);
  const Progress now = progress(optimizer, /*wait=*/true);
  const RateKeeper& rates = track_of(optimizer)->rates;
  SessionState state;
  state.global_steps = now.global_steps;
  state.skipped_steps = now.skipped_steps;
  state.global_samples = now.global_samples;
  state.loss_scale = trainer_.scale_state();
  state.scheduled_updates = now.scheduled_updates;
  state.base_rates = rates.base_rates();
  state.program_sets_rates = rates.program_sets_rates();
  state.accumulation_steps = config_.batch.accumulation_steps;
  state.pending_steps = now.pending_steps;
  for (const at::Tensor& parameter : parameters_of(optimizer)) {
    state.pending_gradients.push_back(accumulator_.sum_of(parameter));
  }
  return state;
}

void Session::restore(torch::optim::Optimizer& optimizer, const SessionState& state) {
  const std::lock_guard lock(mutex_);
  const std::vector<at::Tensor> parameters = parameters_of(optimizer);
  hold(distinct(parameters), optimizer);
  Track& track = *track_of(optimizer);
  track.progress = {};
  track.progress.global_steps = state.global_steps;
  track.progress.skipped_steps = state.skipped_steps;
  track.progress.global_samples = state.global_samples;
  track.progress.scheduled_updates = state.scheduled_updates;
  track.progress.pending_steps = state.pending_steps;
  track.rates.restore(state.base_rates, state.program_sets_rates);
  set_rates(track, optimizer, /*wait=*/false);
  trainer_.resume(state.global_steps, state.loss_scale);
  accumulator_.forget(parameters);
  for (size_t i = 0; i < std::min(parameters.size(), state.pending_gradients.size()); ++i) {
    accumulator_.set_sum(parameters[i], state.pending_gradients[i]);
  }
}

std::unique_ptr<Session>& default_session() {
  static auto* instance = new std::unique_ptr<Session>(
      process_config() == nullptr
          ? nullptr
          : std::make_unique<Session>(*process_config(), *default_trainer(),
                                      Session::Caller::converted_program, settings().stopwatch));
  return *instance;
}

}  // namespace mezzo::detail
