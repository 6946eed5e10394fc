#pragma once

#include <stdio.h>
#include <torch/torch.h>

namespace mezzo {
template <class Body>
auto autocast(Body body) {
  puts("mezzo::autocast");
  return body();
}
template <class Model>
void attach(Model&) {}
void backward(const torch::Tensor& loss);
void step(torch::optim::Optimizer& optimizer);
}  // namespace mezzo
