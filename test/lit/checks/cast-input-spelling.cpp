// A cast reuses its operand's parentheses, and an input that a factory makes is just an input.
// RUN: %casts
// RUN: not grep mezzo-factory-dtype %t.out
#include "net.h"

struct Model : nn::Module {
  nn::Linear fc = register_module("fc", nn::Linear(2, 2));
  Tensor forward(Tensor x) {
    auto h = fc(x);
    // WARN: :[[@LINE-1]]:17: warning: this input may be fp32, {{.*}} [mezzo-cast-input]
    // FIX: auto h = fc(mezzo::lower(x));
    auto sum = (h + h).exp() + (fc->train(), h).exp();
    // FIX-NEXT: auto sum = mezzo::upcast(h + h).exp() + mezzo::upcast((fc->train(), h)).exp();
    return ((h + h).exp() + sum).mm(h);
    // FIX-NEXT: return mezzo::lower(mezzo::upcast(h + h).exp() + sum).mm(h);
  }
};

int main() {
  Model model;
  optim::SGD optimizer(model.parameters(), 0.1);
  auto loss = model.forward(torch::randn({2, 2})).sum();
  // FIX: auto loss = mezzo::upcast(model.forward(torch::randn({2, 2}))).sum();
  auto weights = model.parameters();
  loss += (*weights.begin()).square().sum();
  // FIX: loss += (mezzo::weight(*weights.begin())).square().sum();
  loss.backward(), optimizer.step();
}
