#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <optional>
#include <vector>

#include "config/config.h"

namespace mezzo::detail::optim {

/// A parameter that is listed more than once is updated once, as in DeepSpeed.
std::unique_ptr<torch::optim::Optimizer> make_optimizer(const config::Optimizer& wanted,
                                                        std::vector<at::Tensor> parameters);

/// Sets the betas that are given. Returns false if this kind of options has no betas.
bool set_betas(torch::optim::OptimizerOptions& options, std::optional<double> beta1,
               std::optional<double> beta2);

}  // namespace mezzo::detail::optim
