// A new value for a copied argument is no state of the loop.
// RUN: %inputs && %tidy --checks=mezzo-data-parallel %s -- %flags 2>&1 | FileCheck %s --implicit-check-not="one rank's share"
// CHECK: [mezzo-data-parallel]
#include "net.h"

struct Model : nn::Module {
  Net net;
  Tensor forward(Tensor x) {
    x = net(x);
    return x.view({-1, 2});
  }
};

int main() {
  Model model;
  auto loader = torch::data::make_data_loader(
      torch::data::datasets::MNIST("data").map(torch::data::transforms::Stack<>()), 64);
  optim::SGD optimizer(model.parameters(), 0.01);
  for (auto& batch : *loader) {
    torch::nll_loss(model.forward(batch.data), batch.target).backward();
    optimizer.step();
  }
  for (auto& batch : *loader) model.forward(batch.data);
}
