// With no step to skip, a backward call deals with overflow itself.
// RUN: %fixes
#include "net.h"

int main() {
  Net net;
  net(torch::ones({2})).sum().backward();
  // WARN: :[[@LINE-1]]:3: warning: 16-bit gradients need a loss scale, and no step would catch an overflow
  // FIX: mezzo::checked_backward(mezzo::autocast([&] { return net(torch::ones({2})); }).sum());
  torch::NoGradGuard guard;
  for (auto& p : net->parameters()) p -= 0.1 * p.grad();
  // FIX: for (auto& p : net->parameters()) p -= 0.1 * p.grad();
}
