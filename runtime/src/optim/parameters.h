#pragma once

#include <c10/util/flat_hash_map.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::optim {

/// The parameters of every group. `Optimizer::parameters` returns only the first group's.
inline std::vector<at::Tensor> parameters_of(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  for (const auto& group : optimizer.param_groups()) {
    parameters.insert(parameters.end(), group.params().begin(), group.params().end());
  }
  return parameters;
}

inline at::Tensor first_parameter_of(const torch::optim::Optimizer& optimizer) {
  for (const auto& group : optimizer.param_groups()) {
    if (!group.params().empty()) return group.params().front();
  }
  return {};
}

/// Keeps the first mention of each. LibTorch lists a tied parameter once for each use.
inline void drop_repeats(std::vector<at::Tensor>& parameters) {
  ska::flat_hash_set<const void*> seen(2 * parameters.size());
  std::vector<at::Tensor> each_once;
  for (at::Tensor& parameter : parameters) {
    if (seen.insert(compat::identity_of(parameter)).second)
      each_once.push_back(std::move(parameter));
  }
  parameters = std::move(each_once);
}

/// Without repeats, and without the undefined tensors that stand for absent parameters.
inline std::vector<at::Tensor> distinct(std::vector<at::Tensor> parameters) {
  drop_repeats(parameters);
  const auto is_absent = [](const at::Tensor& parameter) { return !parameter.defined(); };
  parameters.erase(std::remove_if(parameters.begin(), parameters.end(), is_absent),
                   parameters.end());
  return parameters;
}

inline std::vector<at::Tensor> distinct_parameters_of(const torch::optim::Optimizer& optimizer) {
  return distinct(parameters_of(optimizer));
}

}  // namespace mezzo::detail::optim
