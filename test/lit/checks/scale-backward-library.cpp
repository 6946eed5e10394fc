// A library's plain step or load would spoil 16-bit weights.
// RUN: %declines
#include "net.h"

#include "library.h"

int main() {
  Net net;
  net->to(torch::kHalf);
  library::restore(net);
  // WARN: :[[@LINE-1]]:3: warning: the whole program stays in fp32: 16-bit weights need this checkpoint converted, but it is made inside a library
  optim::Adam optimizer(net->parameters());
  net(torch::ones({2, 2}, torch::kHalf)).sum().backward();
  library::update(optimizer);
  // WARN: :[[@LINE-1]]:3: warning: the whole program stays in fp32: 16-bit weights need this optimizer step converted, but it is made inside a library
}
