// Each of these keeps the whole program as it is.
// RUN: %declines
#include "net.h"

#define SEARCH(optimizer, closure) optimizer.step(closure)

void elsewhere(optim::Optimizer& optimizer);

void train(Net net, optim::Adam& adam, Tensor x) {
  net(x).sum().backward();
  adam.step();
  auto differentiate = &torch::autograd::backward;
  // WARN: :[[@LINE-1]]:25: warning: the whole program stays in fp32: {{.*}} calls 'backward' through a pointer
  SEARCH(adam, [&] { return x; });
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} this step's closure needs fp32
  elsewhere(adam);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} the body of 'elsewhere' is not in sight
  torch::set_default_dtype(c10::scalarTypeToTypeMeta(torch::kHalf));
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} makes every tensor 16-bit by default
  net->to(torch::kCPU, torch::kFloat64);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} double precision
}
