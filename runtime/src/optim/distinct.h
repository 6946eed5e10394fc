// `Module::parameters` lists a tied parameter once for each use, and LibTorch's optimizers update
// it once for each. DeepSpeed's update it once.
#pragma once

#include <torch/optim/optimizer.h>

#include <unordered_set>
#include <utility>
#include <vector>

namespace mezzo::detail {

/// Keeps the first mention of each.
inline void drop_repeats(std::vector<at::Tensor>& parameters) {
  std::unordered_set<const c10::TensorImpl*> seen;
  std::vector<at::Tensor> distinct;
  for (at::Tensor& parameter : parameters) {
    if (seen.insert(parameter.unsafeGetTensorImpl()).second)
      distinct.push_back(std::move(parameter));
  }
  parameters = std::move(distinct);
}

inline std::vector<torch::optim::OptimizerParamGroup> without_repeats(
    std::vector<torch::optim::OptimizerParamGroup> groups) {
  for (auto& group : groups) drop_repeats(group.params());
  return groups;
}

}  // namespace mezzo::detail
