// A program with 16-bit kernels and a loss scale of its own is in mixed precision already.
// RUN: %declines
// RUN: FileCheck %s --check-prefix=SUMMARY < %t.summary
#include "net.h"

void encode(const at::Half* input, at::Half* output);

int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
  const float loss_scale = 128;
  Tensor input = torch::ones({2}, torch::kHalf), encoded = torch::empty_like(input);
  encode(input.data_ptr<at::Half>(), encoded.data_ptr<at::Half>());
  (net(encoded.to(torch::kFloat)).sum() * loss_scale).backward();
  // WARN: :[[@LINE-1]]:43: warning: the program keeps its own mixed precision: this loss scale serves its own 16-bit kernels
  // WARN-NEXT: :[[@LINE-3]]:{{.*}} note: this uses 16-bit memory
  for (auto& p : net->parameters()) p.grad().div_(loss_scale);
  optimizer.step();
}
// SUMMARY: left as it is:
// SUMMARY-NOT: everything stays in fp32
