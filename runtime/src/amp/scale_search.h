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

/// Runs LibTorch's backward for a BackwardCall, with `seeds` in place of the call's own.
using RunBackward = std::function<void(const std::vector<at::Tensor>& seeds, bool retain_graph)>;

/// Tells when the scale is unproven, without waiting for the device.
class SearchSchedule {
 public:
  bool is_due() const { return quiet_steps_ <= 0; }
  /// Schedules the next search, from the state that the last one left.
  void plan(const kernels::LossScale& state, const kernels::LossScalePolicy& policy);
  void count_step() { --quiet_steps_; }
  void distrust() { quiet_steps_ = 0; }

 private:
  int64_t quiet_steps_ = 0;
};

/// Returns the highest scale from `first` down at which the gradients are finite, or `first` if
/// there is none. Dry runs keep no gradient and call none of the program's hooks. Distributed
/// training needs them, because its real pass reduces each gradient at once.
float scale_by_dry_runs(Context& context, const zero::BackwardCall& call,
                        const compat::GraphSurvey& graph, const RunBackward& run, float first,
                        float lowest);

}  // namespace mezzo::detail::amp
