// Notices a plain `loss.backward()` through an fp16 region, whose small gradients flush to zero
// with no error.
#pragma once

namespace mezzo::detail {

/// Marks the time in which mezzo::backward runs. Autograd has threads of its own, so this is
/// process-wide.
class ScaledBackwardScope {
 public:
  ScaledBackwardScope();
  ScaledBackwardScope(const ScaledBackwardScope&) = delete;
  ScaledBackwardScope& operator=(const ScaledBackwardScope&) = delete;
  ~ScaledBackwardScope();

  static bool is_active();
};

/// Warns once in a process.
void warn_if_backward_is_unscaled();

}  // namespace mezzo::detail
