// One function reads the gradient, and another changes the weight. An optimizer's step follows.
// RUN: %fixes
// RUN: cp %s %t.cpp && %tidy %t.cpp -- %flags -DONLY_AVERAGES | FileCheck %s --check-prefix=GUARDED
// GUARDED: 'mezzo::backward'
#include "net.h"

void descend(Tensor weight, const Tensor& direction) { weight.data().sub_(0.1 * direction); }

std::vector<Tensor> gradientsOf(const std::vector<Tensor>& weights) {
  std::vector<Tensor> gradients;
  for (const Tensor& weight : weights) gradients.push_back(weight.grad().clamp(-1, 1));
  return gradients;
}

int main() {
  Net body, head, average;
  optim::SGD optimizer(body->parameters(), 0.1);
  head(body(torch::ones({2, 2}))).sum().backward();
  // WARN: :[[@LINE-1]]:3: warning: {{.*}}'mezzo::checked_backward'
  // FIX: mezzo::checked_backward(
  const auto weights = head->parameters();
  const auto gradients = gradientsOf(weights);
  average->fc->weight.data().lerp_(body->fc->weight, 0.1);
#ifndef ONLY_AVERAGES
  for (size_t i = 0; i < weights.size(); ++i) descend(weights[i], gradients[i]);
#endif
  optimizer.step();
}
