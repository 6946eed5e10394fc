#pragma once

#include "session/session.h"
#include "zero/backward_call.h"

namespace mezzo::detail::session {

class Context;

/// The session of a converted program. The program may read and clear its gradients, so their sum
/// is kept apart from `.grad()`, and divided at the update.
class ConvertedSession final : public Session {
 public:
  explicit ConvertedSession(Context& context);

  void before_backward(zero::BackwardCall& call) override;

 private:
  bool can_accumulate() const override { return config_.batch.accumulation_steps > 1; }
  bool takes_part(const at::Tensor& parameter) const override { return parameter.grad().defined(); }
  bool arrange_clip(const ClipTiming& timing) override;
  bool count_step() override { return true; }
  void accumulate(const std::vector<at::Tensor>& parameters) override;
};

}  // namespace mezzo::detail::session
