#pragma once

#include <torch/torch.h>

using torch::Tensor;
namespace nn = torch::nn;
namespace optim = torch::optim;

using Net = nn::Linear;
