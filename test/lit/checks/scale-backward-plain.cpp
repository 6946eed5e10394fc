// A backward pass that no model feeds needs no loss scale, and neither do its custom functions.
// RUN: %convert
// RUN: cp %s %t.cpp && %tidy --fix %t.cpp -- %flags -DNO_MODEL 2>&1 | FileCheck %s --check-prefix=NONE --implicit-check-not=warning:
// RUN: cmp %s %t.cpp
// NONE: nothing was converted
#include "net.h"

struct Twice : torch::autograd::Function<Twice> {
  using List = torch::autograd::variable_list;
  static Tensor forward(torch::autograd::AutogradContext*, Tensor x) { return x * 2; }
  static List backward(torch::autograd::AutogradContext*, List given) { return {given[0] * 2}; }
};

void differentiate(Tensor y) { y.sum().backward(); }
// WARN: :[[@LINE-1]]:32: warning: 16-bit gradients need a loss scale
// FIX: void differentiate(Tensor y) { mezzo::checked_backward(y.sum()); }

int main() {
  auto x = torch::ones({2}, torch::requires_grad());
  (x * x).sum().backward();
  // FIX: {{^}}  (x * x).sum().backward();
  Twice::apply(torch::ones({2}).requires_grad_()).sum().backward();
  // FIX-NEXT: {{^}}  Twice::apply(torch::ones({2}).requires_grad_()).sum().backward();
  differentiate(x * 3);
#ifndef NO_MODEL
  Net net;
  auto y = Twice::apply(net(torch::ones({2})));
  // WARN: :[[@LINE-1]]:25: warning: this call of 'NetImpl::forward' can run
  differentiate(y);
#endif
}
