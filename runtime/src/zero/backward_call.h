#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/ones_like.h>

#include <vector>

namespace mezzo::detail::zero {

/// The arguments that `backward` and `grad` share.
struct BackwardCall {
  std::vector<at::Tensor> roots;
  /// One for each root. An undefined seed is 1.
  std::vector<at::Tensor> seeds;
  /// Empty for all leaves.
  std::vector<at::Tensor> inputs;
  bool retains_graph = false;
  bool creates_graph = false;
  /// Whether an update takes several micro-batches, so that stage 1 need not reduce each.
  bool accumulates = false;
  /// Whether the gradients are an engine's, and no update follows. Ranks then keep their own.
  bool may_stay_local = false;

  /// `scale` is undefined if the loss is not scaled.
  std::vector<at::Tensor> scaled_seeds(const at::Tensor& scale) const {
    std::vector<at::Tensor> scaled = seeds;
    for (size_t i = 0; scale.defined() && i < roots.size(); ++i) {
      const at::Tensor seed = seeds[i].defined() ? seeds[i] : at::ones_like(roots[i]);
      scaled[i] = seed * scale.to(seed.device());
    }
    return scaled;
  }
};

}  // namespace mezzo::detail::zero
