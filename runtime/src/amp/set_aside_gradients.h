#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <utility>
#include <vector>

namespace mezzo::detail::amp {

/// Keeps the gradients that leaves already have out of reach of a pass that may be thrown away.
/// They are back, as the same tensors, when it is destroyed.
class SetAsideGradients {
 public:
  explicit SetAsideGradients(std::vector<at::Tensor> leaves)
      : leaves_(std::move(leaves)), earlier_(take_new()) {}
  SetAsideGradients(const SetAsideGradients&) = delete;
  SetAsideGradients& operator=(const SetAsideGradients&) = delete;
  ~SetAsideGradients() {
    for (size_t i = 0; i < leaves_.size(); ++i) leaves_[i].mutable_grad() = std::move(earlier_[i]);
  }

  /// Removes and returns the leaves' current gradients.
  std::vector<at::Tensor> take_new() const {
    std::vector<at::Tensor> gradients;
    gradients.reserve(leaves_.size());
    for (const at::Tensor& leaf : leaves_) {
      gradients.push_back(std::exchange(leaf.mutable_grad(), at::Tensor()));
    }
    return gradients;
  }

  /// Accumulates as autograd does: in place, unless that would lose history or cannot be done.
  void add(const std::vector<at::Tensor>& gradients, bool creates_graph) {
    const c10::AutoGradMode keep_history(creates_graph);
    for (size_t i = 0; i < leaves_.size(); ++i) {
      at::Tensor& sum = earlier_[i];
      const at::Tensor& gradient = gradients[i];
      if (!gradient.defined()) continue;
      if (!sum.defined()) {
        sum = gradient;
      } else if (sum.is_sparse() && !gradient.is_sparse()) {
        sum = gradient + sum;
      } else if (creates_graph) {
        sum = sum + gradient;
      } else {
        sum.add_(gradient);
      }
    }
  }

 private:
  std::vector<at::Tensor> leaves_;
  std::vector<at::Tensor> earlier_;
};

}  // namespace mezzo::detail::amp
