// A model whose gradient no call of mezzo's takes has no loss scale, so it stays in fp32.
// RUN: %fixes
#include "net.h"

#include "library.h"

#define DIFFERENTIATE(loss) (loss).backward()

void train(Net net, optim::SGD& optimizer, Tensor x) {
  library::minimize(optimizer, [&] { return net(x).sum(); });
  // WARN: :[[@LINE-1]]:3: warning: this gradient stays in fp32: it is made inside a library
  // WARN: :[[@LINE-2]]:45: warning: {{.*}} its gradient is taken by a call that cannot be converted
  // FIX: [&] { return net(x).sum(); }
  const std::function<Tensor()> loss = [&] { return net(x).mean(); };
  // WARN: :[[@LINE-1]]:53: warning: {{.*}} its gradient is taken by a call that cannot be converted
  // FIX-NEXT: [&] { return net(x).mean(); }
  DIFFERENTIATE(loss());
  net(x).abs().sum().backward();
  // FIX: mezzo::checked_backward(mezzo::autocast([&] { return net(x); }).abs().sum());
  optimizer.step();
}
