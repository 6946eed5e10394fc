// A plain model is found however its weights are stored and updated.
// RUN: %fixes
#include "net.h"

struct Field {
  Tensor first, second;
  Tensor forward(const Tensor& x) const { return x.mm(first).relu().mm(second); }
};

Tensor trained(const Tensor& x, const Tensor& weight) { return x.mm(weight); }
Tensor replaced(const Tensor& x, const Tensor& weight) { return x.mm(weight); }

int main() {
  const Tensor x = torch::ones({2, 2});
  const Field field{torch::ones({2, 2}).requires_grad_(), torch::ones({2, 2}).requires_grad_()};
  field.forward(x).sum().backward();
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Field::forward' can run in 16 bits
  // FIX: (mezzo::autocast([&] { return field.forward(x); }).sum());

  Tensor orthogonal = torch::ones({2, 2}).requires_grad_();
  trained(x, orthogonal).sum().backward();
  // FIX: (mezzo::autocast([&] { return trained(x, orthogonal); }).sum());
  orthogonal.sub_(orthogonal.grad().mm(orthogonal.grad().t()));
  // FIX-NEXT: orthogonal.sub_(orthogonal.grad().mm(orthogonal.grad().t()));

  Tensor weight = torch::ones({2, 2}).requires_grad_();
  auto slopes = torch::autograd::grad({replaced(x, weight).sum()}, {weight});
  // FIX: mezzo::grad({mezzo::autocast([&] { return replaced(x, weight); }).sum()}, {weight});
  weight = (weight - 0.1 * slopes[0]).detach().requires_grad_();
}
