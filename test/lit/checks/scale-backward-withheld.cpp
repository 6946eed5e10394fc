// Each of these keeps the whole program as it is.
// RUN: %declines
#include <ATen/autocast_mode.h>

#include "include/ATen/CUDAGraph.h"
#include "net.h"

#define UPDATE(optimizer) optimizer.step()

template <class Stepper>
void advance(Stepper& stepper) { stepper.step(); }
// WARN: :[[@LINE-1]]:34: warning: the whole program stays in fp32: {{.*}} another instantiation of this template

void elsewhere(optim::Optimizer& optimizer);

void train(Net net, optim::Adam& adam, optim::LBFGS& lbfgs, optim::StepLR& schedule, Tensor x) {
  net(x).sum().backward();
  adam.step();
  advance(adam), advance(schedule);
  UPDATE(adam);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} it is written in the body of a macro
  net(x).backward(torch::randn({2}));
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} whose order would change
  std::invoke(&optim::Adam::step, adam, nullptr);
  // WARN: :[[@LINE-1]]:16: warning: {{.*}} calls 'step' through a pointer
  elsewhere(adam);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} the body of 'elsewhere' is not in sight
  at::autocast::set_autocast_enabled(torch::kCPU, true);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} mixed precision of its own
  at::cuda::CUDAGraph().capture_begin();
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} captures a CUDA graph
  torch::set_default_dtype(c10::scalarTypeToTypeMeta(torch::kHalf));
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} makes every tensor 16-bit by default
  net->to(torch::kCPU, torch::kFloat64);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} double precision
#if 0
  adam.step();
#endif
#ifdef SECOND_OPTIMIZER
  lbfgs.step();
  // WARN: :[[@LINE-1]]:9: warning: {{.*}} an inactive '#if' branch calls 'step'
#endif
}
