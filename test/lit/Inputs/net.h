#pragma once

#include <torch/torch.h>

using torch::Tensor;
namespace nn = torch::nn;
namespace optim = torch::optim;

struct NetImpl : nn::Module {
  nn::Linear fc = register_module("fc", nn::Linear(2, 2));
  Tensor forward(const Tensor& x) { return fc(x).relu(); }
};
TORCH_MODULE(Net);
