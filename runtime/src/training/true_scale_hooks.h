#pragma once

#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/variable.h>

#include <vector>

namespace mezzo::detail {

/// While it lives, tensor hooks and `retain_grad` see fp32 gradients at their true scale, and the
/// rest of the graph still sees scaled ones.
class TrueScaleHooks {
 public:
  /// `scale` is undefined if the loss is not scaled.
  TrueScaleHooks(const std::vector<torch::autograd::Edge>& hooked, const at::Tensor& scale);
  TrueScaleHooks(const TrueScaleHooks&) = delete;
  TrueScaleHooks& operator=(const TrueScaleHooks&) = delete;
  ~TrueScaleHooks();

 private:
  std::vector<torch::autograd::Edge> hooked_;
};

}  // namespace mezzo::detail
