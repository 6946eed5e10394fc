// A loss scale stays unless its factors cancel, nothing else reckons with it, and no gradient needs it.
// RUN: %fixes
// RUN: not grep 'mezzo::no_[s]cale' %t.cpp
#include <ATen/autocast_mode.h>

#include "net.h"

const double global_scale = 1024, threshold = 5 * global_scale;
// WARN: :[[@LINE-1]]:51: warning: the program's own loss scale stays, {{.*}} other code depends on it here

struct Clipper {
  double scale = 1024, threshold = 5 * scale;
  // WARN: :[[@LINE-1]]:40: warning: the program's own loss scale stays, {{.*}} other code depends on it here
  Clipper() {}
};

int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
  at::autocast::set_autocast_enabled(torch::kCPU, true);
  // FIX: mezzo::set_autocast_enabled(torch::kCPU, true);
  const Clipper clipper;
  double scale = 1024, output_scale = 3, term_scale = 2;
  const Tensor x = torch::ones({2}).requires_grad_();
  const Tensor loss = (net(x) * output_scale).square().sum() + net(x).sum() * term_scale;
  (loss * scale * global_scale * clipper.scale).backward();
  nn::utils::clip_grad_norm_(net->parameters(), 5 * scale);
  // WARN: :[[@LINE-1]]:53: warning: the program's own loss scale stays, {{.*}} other code depends on it here
  for (auto& p : net->parameters()) {
    p.grad().div_(scale), p.grad().div_(global_scale), p.grad().div_(clipper.scale);
    p.grad().div_(output_scale), p.grad().div_(term_scale);
  }
  optimizer.step();
}
