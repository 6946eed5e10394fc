// A 16-bit model whose steps are replayed is left as it is.
// RUN: %declines
#include "include/ATen/CUDAGraph.h"
#include "net.h"

int main() {
  Net net;
  net->to(torch::kBFloat16);
  optim::SGD optimizer(net->parameters(), 0.1);
  at::cuda::CUDAGraph graph;
  graph.capture_begin();
  // WARN: :[[@LINE-1]]:3: warning: the program keeps its own mixed precision: a replay
  net(torch::ones({2}, torch::kBFloat16)).sum().backward();
  optimizer.step();
}
