#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace mezzo::detail::zero {

class Context;

/// Warns once if ranks train on the same data, which shows as equal losses and first gradients.
class DuplicateBatchCheck {
 public:
  explicit DuplicateBatchCheck(Context& context) : context_(context) {}

  void note_gradient(const at::Tensor& gradient);
  /// All ranks call it, after the pass.
  void compare(const std::vector<at::Tensor>& losses);

  bool is_undecided() const;

 private:
  Context& context_;
  at::Tensor gradient_sum_;
};

}  // namespace mezzo::detail::zero
