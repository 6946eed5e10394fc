// A container hides its modules, so one that needs fp32 keeps it out of a region.
// RUN: %convert
#include "net.h"

template <class Scalar>
struct Peek : nn::Module {
  Net net;
  Tensor forward(Tensor x) { return net(x) + x.accessor<Scalar, 1>()[0]; }
  // WARN: :[[@LINE-1]]:37: warning: this call of 'NetImpl::forward' can run
  // FIX: return mezzo::autocast([&] { return net(x); }) + x.accessor
};

int main() {
  nn::Sequential stack(nn::Linear(2, 2), std::make_shared<Peek<float>>());
  stack->forward(torch::ones({2}));
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Sequential' stays in fp32 between its layers
  // WARN-NEXT: :8:46: note: this reads a tensor's memory
  // FIX: {{^}}  stack->forward(
}
