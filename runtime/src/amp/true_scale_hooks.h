#pragma once

#include <deque>
#include <vector>

#include "torch_compat/node_hooks.h"

namespace mezzo::detail::amp {

/// What a `retain_grad` hook would have been given. Empty if the pass did not reach it.
struct HeldGradient {
  compat::Hook hook;
  compat::Gradients gradients;
};
using HeldGradients = std::deque<HeldGradient>;

/// While it lives, tensor hooks and `retain_grad` see fp32 gradients at their true scale, and the
/// rest of the graph still sees scaled ones.
class TrueScaleHooks : compat::ReplacedTensorHooks {
 public:
  /// `scale` is undefined if the loss is not scaled. With `held`, retained gradients go there
  /// instead of to their tensors.
  TrueScaleHooks(const std::vector<compat::NodePointer>& hooked, const at::Tensor& scale,
                 HeldGradients* held = nullptr);
};

/// While it lives, tensor hooks and `retain_grad` see nothing.
class MutedHooks : compat::ReplacedTensorHooks {
 public:
  explicit MutedHooks(const std::vector<compat::NodePointer>& hooked);
};

}  // namespace mezzo::detail::amp
