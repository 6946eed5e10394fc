// Prints the rate of a group that is added to each optimizer through its base class.
#include <mezzo/optim.h>
#include <torch/optim/sgd.h>

#include <iostream>
#include <memory>
#include <vector>

template <class Optimizer, class Options>
void add_group(double rate) {
  Optimizer optimizer(std::vector{at::ones({1})}, Options(1));
  torch::optim::Optimizer& base = optimizer;
  base.add_param_group({{at::ones({1})}, std::make_unique<Options>(rate)});
  std::cout << base.param_groups().back().options().get_lr() << '\n';
}

int main() {
  add_group<mezzo::optim::Lion, mezzo::optim::LionOptions>(0.25);
  add_group<mezzo::optim::Lamb, mezzo::optim::LambOptions>(0.5);
  add_group<torch::optim::SGD, torch::optim::SGDOptions>(0.75);
}
