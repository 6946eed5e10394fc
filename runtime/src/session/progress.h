#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "optim/step_outcome.h"
#include "session/own_clips.h"

namespace mezzo::detail::session {

/// Counts one optimizer's updates. On a GPU, whether the last few were skipped is not yet known.
struct Progress {
  int64_t global_steps = 0;
  int64_t global_samples = 0;
  int64_t pending_steps = 0;
  // These three leave out the updates in `in_flight`.
  int64_t skipped_steps = 0;
  int64_t scheduled_updates = 0;
  std::optional<double> gradient_norm;
  std::deque<std::shared_ptr<optim::StepOutcome>> in_flight;
  /// The program's own clips of the last update.
  std::vector<OwnClip> clips;

  /// The last update's, before any clip by norm. No update may be in flight.
  std::optional<double> unclipped_norm() const {
    return gradient_norm ? std::optional(norm_before(clips, *gradient_norm)) : std::nullopt;
  }

  /// `outcome` is null for an update that had no step decision.
  void add_update(std::shared_ptr<optim::StepOutcome> outcome) {
    ++global_steps;
    if (outcome) {
      in_flight.push_back(std::move(outcome));
    } else {
      ++scheduled_updates;
    }
    collect(/*wait=*/false);
  }

  void collect(bool wait) {
    while (!in_flight.empty() && (wait || in_flight.front()->has_arrived())) {
      const kernels::GradientSummary summary = in_flight.front()->wait();
      in_flight.pop_front();
      ++(summary.culprit >= 0 ? skipped_steps : scheduled_updates);
      gradient_norm = summary.norm;
    }
  }
};

}  // namespace mezzo::detail::session
