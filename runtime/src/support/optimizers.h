#pragma once

#include <torch/optim/optimizer.h>

#include <vector>

namespace mezzo::detail {

/// Of every group, which `Optimizer::parameters` is not.
inline std::vector<at::Tensor> parameters_of(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  for (const auto& group : optimizer.param_groups()) {
    parameters.insert(parameters.end(), group.params().begin(), group.params().end());
  }
  return parameters;
}

}  // namespace mezzo::detail
