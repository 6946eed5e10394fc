// A loss scale stays if any code could notice that it had gone. Each CASE adds one such thing.
// RUN: %inputs && %tidy %s -- %flags -DCASE=0 2>&1 | FileCheck %s --check-prefix=REPLACED
// REPLACED: 2 uses of a loss scale replaced
// RUN: %tidy %s -- %flags -DCASE=1 2>&1 | FileCheck %s --check-prefixes=STAYS,C1 --implicit-check-not=no_scale
// RUN: %tidy %s -- %flags -DCASE=2 2>&1 | FileCheck %s --check-prefixes=STAYS,C2 --implicit-check-not=no_scale
// RUN: %tidy %s -- %flags -DCASE=3 2>&1 | FileCheck %s --check-prefixes=STAYS,C3 --implicit-check-not=no_scale
// RUN: %tidy %s -- %flags -DCASE=4 2>&1 | FileCheck %s --check-prefixes=STAYS,C4 --implicit-check-not=no_scale
// RUN: %tidy %s -- %flags -DCASE=5 2>&1 | FileCheck %s --check-prefixes=STAYS,C5 --implicit-check-not=no_scale
// RUN: %tidy %s -- %flags -DCASE=6 2>&1 | FileCheck %s --check-prefixes=STAYS,C6 --implicit-check-not=no_scale
// RUN: %tidy %s -- %flags -DCASE=7 2>&1 | FileCheck %s --check-prefixes=STAYS,C7 --implicit-check-not=no_scale
// RUN: %tidy %s -- %flags -DCASE=8 2>&1 | FileCheck %s --check-prefixes=STAYS,C8 --implicit-check-not=no_scale
// RUN: %tidy %s -- %flags -DCASE=9 2>&1 | FileCheck %s --check-prefixes=STAYS,C9 --implicit-check-not=no_scale
// RUN: %tidy %s -- %flags -DCASE=10 2>&1 | FileCheck %s --check-prefixes=STAYS,C10 --implicit-check-not=no_scale
// STAYS: warning: the program's own loss scale stays
#include <ATen/autocast_mode.h>

#include "net.h"

const double scale = 1024;
#if CASE == 1
const double threshold = 5 * scale;
// C1: :[[@LINE-1]]:30: note: other code depends on it here
#endif

struct Clipper {
#if CASE == 2
  double threshold = 5 * scale;
  // C2: :[[@LINE-1]]:26: note: other code depends on it here
#endif
  Clipper() {}
};

void unscale(const std::vector<Tensor>& parameters) {
  for (const auto& p : parameters) {
    if (!p.grad().defined() || !p.grad().isfinite().all().item<bool>()) continue;
#if CASE == 3
    p.grad().clamp_(-5, 5);
    // C3: :[[@LINE-1]]:5: note: this may use gradients before they are unscaled
#endif
    p.grad().div_(scale);
    // C4: :[[@LINE-1]]:19: note: this may divide gradients that were not scaled
  }
}

int main() {
  Net net;
  const Clipper clipper;
  optim::SGD optimizer(net->parameters(), 0.1);
  // C5: :[[@LINE-1]]:24: note: the gradients of these parameters may never be unscaled
  at::autocast::set_autocast_enabled(torch::kCPU, true);
  const Tensor x = torch::ones({2}).requires_grad_();
#if CASE == 6
  const Tensor loss = net(x).to(torch::kHalf).exp().to(torch::kFloat).sum();
  // C6: :[[@LINE-1]]:33: note: a gradient may be fp16 here
#else
  const Tensor loss = net(x).sum();
#endif
  const Tensor scaled = loss * scale;
  scaled.backward();
#if CASE == 4
  net(x).mean().backward();
#elif CASE == 7
  nn::utils::clip_grad_norm_(net->parameters(), 5);
  // C7: :[[@LINE-1]]:3: note: this may use gradients before they are unscaled
#elif CASE == 8
  std::cout << scaled.item<float>() / 1024;
  // C8: :[[@LINE-1]]:16: note: this reads the scaled loss
#elif CASE == 9
  std::cout << (net(x) * scale).square().sum();
  // C9: :[[@LINE-1]]:26: note: other code depends on it here
#endif
#if CASE == 5
  unscale(net->fc->parameters());
#else
  unscale(net->parameters());
#endif
  nn::utils::clip_grad_norm_(net->parameters(), 1);
  optimizer.step();
#if CASE == 10
  std::cout << x.grad() / 1024;
  // C10: :[[@LINE-1]]:16: note: this may read a gradient that is never unscaled
#endif
}
