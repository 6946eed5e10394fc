// mezzo's own optimizers are converted as LibTorch's are.
// RUN: %fixes
#include <mezzo/optim.h>

#include "net.h"

int main() {
  Net net, other;
  mezzo::optim::Lion lion(net->parameters());
  // FIX: mezzo::attach(net);
  auto lamb = std::make_unique<mezzo::optim::Lamb>(other->parameters());
  // FIX: mezzo::attach(other);
  other(net(torch::ones({2}))).sum().backward();
  lion.step();
  // WARN: :[[@LINE-1]]:3: warning: a step must be skipped
  // FIX: mezzo::step(lion);
  lamb->step();
  // FIX-NEXT: mezzo::step(*lamb);
}
