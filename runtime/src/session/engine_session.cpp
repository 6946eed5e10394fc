#include "session/engine_session.h"

#include <utility>

#include "optim/parameters.h"
#include "session/context.h"
#include "zero/averaging.h"

namespace mezzo::detail::session {

void EngineSession::before_backward(zero::BackwardCall& call) {
  const std::lock_guard lock(mutex_);
  const int64_t steps = config_.batch.accumulation_steps;
  call.accumulates = steps > 1;
  call.may_stay_local = !next_step_updates(*optimizer_);
  if (++backward_calls_ == steps && steps > 1 && !forced_boundary_) {
    missing_steps_warning_.print(
        "Engine::backward was called " + std::to_string(steps) +
        " times with no step between, which counts as one micro-batch. If they are "
        "several, call step after each: the engine accumulates by itself.");
  }
  reporter_.add_loss(call.roots.front());
  if (states_.of(*optimizer_)->progress.pending_steps > 0)
    accumulator_.move_to_grads(optim::distinct_parameters_of(*optimizer_));
}

void EngineSession::discard(const torch::optim::Optimizer& optimizer) {
  Session::discard(optimizer);
  backward_calls_ = 0;
}

void EngineSession::force_boundary(std::optional<bool> updates) {
  const std::lock_guard lock(mutex_);
  forced_boundary_ = updates;
}

void EngineSession::average_pending() {
  const std::lock_guard lock(mutex_);
  if (!context_.job.is_distributed() || states_.of(*optimizer_)->progress.pending_steps == 0)
    return;
  const std::vector<at::Tensor> parameters = optim::distinct_parameters_of(*optimizer_);
  // The reduction works on `.grad()`, which the program may still read or step with.
  std::vector<at::Tensor> set_aside;
  set_aside.reserve(parameters.size());
  for (const at::Tensor& each : parameters)
    set_aside.push_back(std::exchange(each.mutable_grad(), {}));
  accumulator_.move_to_grads(parameters);
  zero::reduce_gradients(context_, parameters);
  accumulator_.add(parameters, /*takes=*/true);
  for (size_t i = 0; i < parameters.size(); ++i)
    parameters[i].mutable_grad() = std::move(set_aside[i]);
}

bool EngineSession::arrange_clip(const ClipTiming& timing) {
  accumulator_.complete(optim::distinct(timing.summed));
  return timing.early.empty();
}

void EngineSession::accumulate(const std::vector<at::Tensor>& parameters) {
  trainer_.carry_found_inf(parameters);
  accumulator_.add(parameters, /*takes=*/true);
}

}  // namespace mezzo::detail::session
