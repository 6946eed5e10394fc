// How mezzo's own optimizers take a parameter group.
#pragma once

#include <torch/optim/optimizer.h>

#include "optim/parameters.h"

namespace mezzo::detail::optim {

inline void add_group(torch::optim::Optimizer& optimizer, torch::optim::OptimizerParamGroup group) {
  // `Module::parameters` lists a tied parameter once for each use, and LibTorch's optimizers update
  // it once for each. DeepSpeed's update it once.
  drop_repeats(group.params());
  optimizer.add_param_group(group);
  // Newer versions of LibTorch keep a group's options only for their own optimizers.
  if (group.has_options()) optimizer.param_groups().back().set_options(group.options().clone());
}

}  // namespace mezzo::detail::optim
