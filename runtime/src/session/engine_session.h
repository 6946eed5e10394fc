#pragma once

#include <atomic>
#include <optional>

#include "env/warnings.h"
#include "session/session.h"
#include "zero/backward_call.h"

namespace mezzo::detail::session {

class Context;

/// An engine divides each loss by the accumulation steps, and owns the gradients. So each backward
/// pass adds to the sum in place, and there is no second copy.
class EngineSession final : public Session {
 public:
  explicit EngineSession(Context& context) : Session(context, /*divisor=*/1) {}

  /// Call it before the first backward pass.
  void set_optimizer(const torch::optim::Optimizer& optimizer) { optimizer_ = &optimizer; }

  /// The one root of `call` is the divided loss.
  void before_backward(zero::BackwardCall& call) override;
  bool awaits_step() const override { return backward_calls_ > 0; }
  void discard(const torch::optim::Optimizer& optimizer) override;

  /// Decides whether steps update, in place of the count, until it is given `std::nullopt`.
  void force_boundary(std::optional<bool> updates);
  bool forces_update() const { return forced_boundary_.value_or(false); }

  /// Averages the accumulated gradients over the ranks, so that one rank can save them.
  void average_pending();

 private:
  bool can_accumulate() const override { return true; }
  bool is_due(int64_t pending_steps) const override {
    return forced_boundary_.value_or(Session::is_due(pending_steps));
  }
  bool takes_part(const at::Tensor& /*parameter*/) const override { return true; }
  bool arrange_clip(const ClipTiming& timing) override;
  bool count_step() override { return backward_calls_.exchange(0) > 0; }
  void accumulate(const std::vector<at::Tensor>& parameters) override;

  const torch::optim::Optimizer* optimizer_ = nullptr;
  std::optional<bool> forced_boundary_;
  std::atomic<int64_t> backward_calls_{0};
  env::WarningOnce missing_steps_warning_;
};

}  // namespace mezzo::detail::session
