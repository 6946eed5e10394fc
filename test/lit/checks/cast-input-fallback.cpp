// A step that 16-bit weights cannot do without blocks the casts, and not the program.
// RUN: %casts
#include "net.h"

#define FINISH(optimizer) (optimizer).step()

int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
  // FIX-NOT: lower_weights
  auto loss = net(torch::ones({2, 2})).sum();
  // FIX: mezzo::autocast(
  loss.backward();
  // FIX: mezzo::checked_backward(loss);
  FINISH(optimizer);
  // WARN: :[[@LINE-1]]:3: warning: the program gets regions and keeps fp32 weights: 16-bit weights need this optimizer step converted, but it is written in the body of a macro
}
