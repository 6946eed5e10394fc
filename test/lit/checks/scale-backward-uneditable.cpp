// A training call that cannot be edited stays, and the rest is converted around it.
// RUN: %convert
// RUN: %tidy --checks=mezzo-data-parallel %s -- %flags | FileCheck %s --check-prefix=RANKS
#include "net.h"

#define UPDATE(optimizer) optimizer.step()
#define DIFFERENTIATE(loss) loss.backward()

template <class Stepper>
void advance(Stepper& stepper) { stepper.step(); }
// WARN: :[[@LINE-1]]:34: warning: this optimizer step stays as it is, {{.*}} another instantiation of this template
// FIX: { stepper.step(); }

void train(Net net, Net other, optim::Adam& adam, optim::StepLR& schedule, Tensor x) {
  net(x).sum().backward();
  // WARN: :[[@LINE-1]]:3: warning: this call of 'NetImpl::forward' can run in 16 bits
  // WARN: :[[@LINE-2]]:3: warning: 16-bit gradients need a loss scale
  // FIX: mezzo::checked_backward(mezzo::autocast([&] { return net(x); }).sum());
  advance(adam), advance(schedule);
  UPDATE(adam);
  // WARN: :[[@LINE-1]]:3: warning: this optimizer step stays as it is, {{.*}} the body of a macro
  std::invoke(&optim::Adam::step, adam, nullptr);
  // WARN: :[[@LINE-1]]:16: warning: this optimizer step stays as it is, {{.*}} through a pointer
  const Tensor loss = other(x).sum();
  // WARN: :[[@LINE-1]]:23: warning: {{.*}} stays in fp32: its gradient is taken by a call that cannot be converted
  // FIX: const Tensor loss = other(x).sum();
  DIFFERENTIATE(loss);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} stays in fp32: it is written in the body of a macro
  // RANKS: :[[@LINE-2]]:3: warning: ranks would not average the gradients of this call
#if 0
  adam.step();
#endif
#ifdef SECOND_PASS
  loss.backward();
  // WARN: :[[@LINE-1]]:8: warning: this backward call is in an inactive '#if' branch
  adam.step();
  // WARN: :[[@LINE-1]]:8: warning: this optimizer step stays as it is, {{.*}} an inactive '#if' branch
#endif
}
