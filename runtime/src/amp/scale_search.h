// Note [The search for a scale]
// A backward pass that overflows only because of its loss scale runs again at a lower one, so that
// no step is lost. That waits for the device and keeps the graph. So a GPU, and ranks, search only
// while the scale is unproven: at the start, and after it has grown or overflowed.
#pragma once

#include <functional>

#include "mezzo/kernels/loss_scale.h"
#include "torch_compat/graph_survey.h"
#include "zero/backward_call.h"

namespace mezzo::detail::amp {

class Context;

/// LibTorch's backward for a BackwardCall, from other seeds.
using RunBackward = std::function<void(const std::vector<at::Tensor>& seeds, bool retain_graph)>;

/// Tells when the scale is unproven, without waiting for the device.
class SearchSchedule {
 public:
  bool is_due() const { return quiet_steps_ <= 0; }
  /// With the state that a search has left.
  void plan(const kernels::LossScale& state, const kernels::LossScalePolicy& policy);
  void count_step() { --quiet_steps_; }
  void distrust() { quiet_steps_ = 0; }

 private:
  int64_t quiet_steps_ = 0;
};

/// The highest scale from `first` down at which the gradients are finite, or `first` if there is
/// none. It drops each gradient as it comes, and calls no hook of the program's. That is for ranks,
/// whose real pass sends gradients away at once.
float scale_by_dry_runs(Context& context, const zero::BackwardCall& call,
                        const compat::GraphSurvey& graph, const RunBackward& run, float first,
                        float lowest);

}  // namespace mezzo::detail::amp
