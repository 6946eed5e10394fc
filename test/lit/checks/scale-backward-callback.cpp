// A derivative that is reached through a callback keeps its model in fp32, and the summary agrees.
// RUN: %fixes
// RUN: FileCheck %s --check-prefix=SUMMARY < %t.summary
#include "net.h"

Tensor slope(const Tensor& y, const Tensor& x) {
  return torch::autograd::grad({y}, {x}, {torch::ones_like(y)}, true, true)[0];
}

struct Problem {
  std::function<Tensor(const Tensor&, const Tensor&)> equation;
  Tensor error(const Tensor& x, const Tensor& y) { return equation(x, y).square().mean(); }
};

int main() {
  Net net;
  Problem problem{[](const Tensor& x, const Tensor& y) { return slope(y, x) + x.sin(); }};
  optim::Adam optimizer(net->parameters());
  auto x = torch::ones({4, 2}).requires_grad_();
  auto y = net(x);
  // WARN: :[[@LINE-1]]:12: warning: {{.*}} stays in fp32: its derivative is a result of the model
  // FIX: auto y = net(x);
  problem.error(x, y).backward();
  optimizer.step();
}
// SUMMARY-NOT: autocast region
// SUMMARY: no call of a model was converted
