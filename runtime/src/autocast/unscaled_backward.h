// Notices a plain `loss.backward()` through an fp16 region, whose small gradients flush to zero
// with no error.
#pragma once

#include <c10/core/ScalarType.h>

#include "torch_compat/nodes.h"

namespace mezzo::detail::autocast {

class Context;

/// Lives while mezzo::backward runs. Autograd has threads of its own, so the count is process-wide.
class ScaledBackwardScope {
 public:
  explicit ScaledBackwardScope(Context& context, bool has_scale);
  ScaledBackwardScope(const ScaledBackwardScope&) = delete;
  ScaledBackwardScope& operator=(const ScaledBackwardScope&) = delete;
  ~ScaledBackwardScope();

 private:
  Context& context_;
  bool has_scale_;
};

/// Names the program's own autograd node that this thread is running on unscaled gradients. Regions
/// inside that node run in fp32.
void set_true_scale_node(const compat::Node* node);
bool in_true_scale_node();

/// Warns once in a process. `type` is the type of a gradient inside the region.
void warn_if_backward_is_unscaled(c10::ScalarType type);

}  // namespace mezzo::detail::autocast
