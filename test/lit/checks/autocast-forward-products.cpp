// A product outside every model is reported only if it is trained, with advice that can be taken.
// RUN: %fixes
// RUN: FileCheck %s --check-prefix=LEFT --implicit-check-not="stays in fp32" < %t.summary
#include "net.h"

Tensor labels_of(Tensor x, Tensor truth) { return x.mm(truth); }

Tensor gram(Tensor h) { return h.t().mm(h); }
// LEFT: :[[@LINE-1]]: this call of 'mm' stays in fp32: {{.*}} write '// mezzo: autocast' above its function

// Calling a functor does not make it a callback, which `criterion` might be.
struct Blur {
  Tensor operator()(Tensor picture) { return picture.mm(torch::eye(2)); }
};

int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
  const std::function<Tensor(Tensor)> criterion = [](Tensor error) { return error.sum(); };
  auto x = torch::ones({2, 2});
  auto h = net(x);
  // FIX: auto h = mezzo::autocast([&] { return net(x); });
  auto similarity = h.mm(h.t());
  // WARN: :[[@LINE-1]]:21: warning: this call of 'mm' stays in fp32: {{.*}} wrap it in 'mezzo::autocast'
  // LEFT: :[[@LINE-2]]: this call of 'mm' stays in fp32
  criterion(gram(h) + similarity - labels_of(x, torch::eye(2))).backward();
  optimizer.step();
  Blur blur;
  blur(h);
}
