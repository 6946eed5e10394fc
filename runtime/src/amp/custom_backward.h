#pragma once

#include <ATen/core/Tensor.h>

#include "torch_compat/graph_survey.h"
#include "torch_compat/node_hooks.h"

namespace mezzo::detail::amp {

/// While it lives, the backward of the program's own autograd functions gets gradients at their
/// true scale, since it may clip them or add a term. One whose result is 16-bit keeps the scale,
/// which that type needs.
class TrueScaleFunctions {
 public:
  /// It does nothing if `scale` is undefined.
  TrueScaleFunctions(const compat::GraphSurvey& graph, const at::Tensor& scale);

 private:
  compat::NodeHooks hooks_;
};

/// Returns the loss scale of the pass in which this thread has just begun a recomputation. It is
/// undefined if the loss is not scaled.
at::Tensor take_scale_of_recomputation();

}  // namespace mezzo::detail::amp
