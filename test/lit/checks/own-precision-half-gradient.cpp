// A gradient that the program itself makes fp16 needs its loss scale under bf16 too.
// RUN: %fixes
#include <ATen/autocast_mode.h>

#include "net.h"

int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
  at::autocast::set_autocast_enabled(torch::kCPU, true);
  const double scale = 1024;
  const Tensor loss = net(torch::ones({2})).to(torch::kHalf).exp().to(torch::kFloat).sum();
  // WARN: :[[@LINE-1]]:48: warning: the program's own loss scale stays, {{.*}} a gradient may be fp16 here
  (loss * scale).backward();
  // FIX: mezzo::backward(loss * scale);
  for (auto& p : net->parameters()) p.grad().div_(scale);
  optimizer.step();
}
