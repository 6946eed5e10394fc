#pragma once

#include <torch/nn/module.h>

#include <vector>

namespace mezzo::detail::zero {

/// Divides a model's parameters into the groups that are gathered and reduced together at stage 3:
/// each of a stack of like blocks, as in a transformer, and otherwise each module's own.
std::vector<std::vector<at::Tensor>> layers_of(const torch::nn::Module& model);

}  // namespace mezzo::detail::zero
