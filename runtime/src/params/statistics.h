#pragma once

#include <torch/nn/module.h>

namespace mezzo::detail::params {

class Context;

/// Whether `module` itself, not a child, is a norm with running statistics.
bool keeps_statistics(const torch::nn::Module& module);

/// The parameters that may become 16-bit. Those of norms with running statistics are left out:
/// LibTorch accepts 16-bit input with fp32 statistics only if the weights are fp32 too.
std::vector<at::Tensor> lowerable_parameters_of(const torch::nn::Module& model);

/// Lets a skipped step put back the statistics of a model that may run with no region to see the
/// writes. One overflow would otherwise make them infinite for good. The model must be attached.
void guard_statistics(Context& context, const torch::nn::Module& model);

}  // namespace mezzo::detail::params
