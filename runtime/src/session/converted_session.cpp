#include "session/converted_session.h"

#include "session/context.h"
#include "session/optimizer_states.h"
#include "zero/averaging.h"

namespace mezzo::detail::session {

ConvertedSession::ConvertedSession(Context& context)
    : Session(context, context.config()->batch.accumulation_steps) {}

void ConvertedSession::before_backward(zero::BackwardCall& call) {
  call.accumulates = can_accumulate();
  // A closure's threads may be here in the middle of a step, so this comes before the lock.
  if (!can_accumulate()) return;
  const std::lock_guard lock(mutex_);
  // A program that never steps on a non-finite gradient would keep such a sum for ever, so drop it.
  for (const at::Tensor& overflowed : accumulator_.reopen()) {
    OptimizerState* state = states_.holder_of(overflowed);
    if (state != nullptr && state->progress.pending_steps > 0)
      drop_pending(*state, states_.held_by(*state));
  }
}

bool ConvertedSession::arrange_clip(const ClipTiming& timing) {
  // Clipping now would need the reduction per micro-batch that ZeRO stage 1 avoids.
  if (timing.due.empty() && zero::has_local_parts(context_, timing.early)) return false;
  zero::reduce_gradients(context_, timing.early, zero::LocalParts::keep);
  // The clip still acts on `.grad()`, since the program may read it or update by hand.
  accumulator_.snapshot(timing.early);
  accumulator_.preview(timing.summed);
  return true;
}

void ConvertedSession::accumulate(const std::vector<at::Tensor>& parameters) {
  // Reduce now, since the next backward pass does not see the sum.
  zero::reduce_gradients(context_, parameters, zero::LocalParts::keep);
  trainer_.carry_found_inf(parameters);
  accumulator_.add(parameters, /*takes=*/false);
  accumulator_.publish(parameters);
}

}  // namespace mezzo::detail::session
