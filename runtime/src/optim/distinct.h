// `Module::parameters` lists a tied parameter once for each use, and LibTorch's optimizers update
// it once for each. DeepSpeed's update it once.
#pragma once

#include <torch/optim/optimizer.h>

#include <vector>

#include "optim/parameters.h"

namespace mezzo::detail::optim {

inline std::vector<torch::optim::OptimizerParamGroup> without_repeats(
    std::vector<torch::optim::OptimizerParamGroup> groups) {
  for (auto& group : groups) drop_repeats(group.params());
  return groups;
}

}  // namespace mezzo::detail::optim
