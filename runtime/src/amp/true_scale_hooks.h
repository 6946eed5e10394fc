#pragma once

#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/variable.h>

#include <deque>
#include <optional>
#include <vector>

namespace mezzo::detail::amp {

/// What a `retain_grad` hook would have been given. Empty if the pass did not reach it.
struct HeldGradient {
  torch::autograd::FunctionPreHook* hook;
  std::vector<at::Tensor> gradients;
};
using HeldGradients = std::deque<HeldGradient>;

/// While it lives, tensor hooks and `retain_grad` see fp32 gradients at their true scale, and the
/// rest of the graph still sees scaled ones.
class TrueScaleHooks {
 public:
  /// `scale` is undefined if the loss is not scaled. With `held`, retained gradients go there
  /// instead of to their tensors. With `holds_all`, so do those of other hooks.
  TrueScaleHooks(const std::vector<torch::autograd::Edge>& hooked, const at::Tensor& scale,
                 HeldGradients* held = nullptr, bool holds_all = false);
  TrueScaleHooks(const TrueScaleHooks&) = delete;
  TrueScaleHooks& operator=(const TrueScaleHooks&) = delete;
  ~TrueScaleHooks();

 private:
  std::vector<torch::autograd::Edge> hooked_;
};

/// While it lives, tensor hooks and `retain_grad` see nothing.
class MutedHooks {
 public:
  explicit MutedHooks(const std::vector<torch::autograd::Edge>& hooked);

 private:
  HeldGradients unused_;
  std::optional<TrueScaleHooks> hooks_;
};

}  // namespace mezzo::detail::amp
