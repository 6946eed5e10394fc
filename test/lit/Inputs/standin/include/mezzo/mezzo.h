// The runtime's names, for the stand-in LibTorch beside this folder.
#pragma once

#include <torch/torch.h>

namespace mezzo {
template <class Body> auto autocast(Body body) { return body(); }
template <class Body> auto fp32(Body body) { return body(); }
namespace detail {
struct OpenAutocast {
  template <class Result> Result around(Result result) && { return result; }
};
} // namespace detail
detail::OpenAutocast autocast();
template <class Model> void attach(Model& model);
void backward(const torch::Tensor& loss);
void step(torch::optim::Optimizer& optimizer);
} // namespace mezzo
