// Backward passes whose gradients no step will check. The host waits for each, and runs it again
// at a lower scale if it overflowed.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "mezzo/kernels/loss_scale.h"
#include "torch_compat/graph_survey.h"
#include "zero/backward_call.h"

namespace mezzo::detail::amp {

class Context;

/// Runs LibTorch's backward from `seeds` and returns its gradients. Some may be undefined.
using GradientSource =
    std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>& seeds, bool retain_graph)>;

struct CheckedGradients {
  /// fp32 and at their true scale.
  std::vector<at::Tensor> values;
  /// If no scale helped, the index of the first non-finite gradient. An index past the end of
  /// `values` stands for a retained tensor.
  std::optional<size_t> first_non_finite;
  /// The loss scale of the last attempt.
  float scale = 1;
};

void replace_by_zeros(std::vector<at::Tensor>& gradients);

/// What becomes of gradients that no scale makes finite.
enum class OnFailure { zero, keep };

/// Keeps a loss scale apart from the optimizer steps', so that a scale that suits these passes
/// cannot make the others underflow or overflow.
class CheckedPass {
 public:
  /// With no policy the loss is not scaled, and there is one attempt.
  explicit CheckedPass(const std::optional<kernels::LossScalePolicy>& policy);
  CheckedPass(const kernels::LossScalePolicy& policy, const kernels::LossScale& state);

  /// Tries no scale above `ceiling`. Retained tensors get the last attempt's gradient alone, and
  /// the graph is then freed if `call` would have freed it.
  CheckedGradients run(Context& context, const zero::BackwardCall& call,
                       const compat::GraphSurvey& graph, const GradientSource& source,
                       OnFailure on_failure, float ceiling);

  double scale() const { return state_.scale; }

 private:
  std::optional<kernels::LossScalePolicy> policy_;
  kernels::LossScale state_;
};

/// No loss scale can make up for a non-finite loss. Waits for the device.
bool has_finite_roots(const zero::BackwardCall& call);

}  // namespace mezzo::detail::amp
