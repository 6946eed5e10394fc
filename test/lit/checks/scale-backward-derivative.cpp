// A gradient that no step consumes gets no loss scale, so its forward pass stays in fp32.
// RUN: %convert
#include "net.h"

Tensor saliency(Net net, Tensor image) {
  image.requires_grad_();
  net(image).max().backward();
  // WARN-DAG: :[[@LINE-1]]:3: warning: this gradient stays in fp32
  // WARN-DAG: :[[@LINE-2]]:3: warning: {{.*}} it feeds a gradient that is taken with no loss scale
  // FIX: {{^}}  net(image).max().backward();
  return image.grad();
}

void adversarial(Net net, optim::Adam& optimizer, Tensor clean, Tensor other) {
  auto x = clean.clone().requires_grad_();
  net(x).sum().backward();
  // WARN-COUNT-2: :[[@LINE-1]]:3: warning: {{.*}} stays in fp32
  // FIX: {{^}}  net(x).sum().backward();
  x = x + 0.1 * x.grad().sign();
  other.sum().backward(), optimizer.step();
  // WARN-COUNT-2: :[[@LINE-1]]:{{.*}} warning:
  // FIX: mezzo::backward(other.sum()), mezzo::step(optimizer);
  for (auto& p : net->parameters()) p.copy_(clean);
  for (auto& p : net->parameters()) std::cout << p.grad();
}

void train(Net critic, optim::Adam& optimizer, Tensor real, Tensor mixed, Tensor loose) {
  auto score = critic(mixed);
  // WARN: :[[@LINE-1]]:16: warning: {{.*}} it feeds a gradient that is taken with no loss scale
  // FIX: auto score = critic(mixed);
  auto slope = torch::autograd::grad({score.sum()}, {mixed}, {}, true, true)[0];
  // WARN: :[[@LINE-1]]:16: warning: this gradient stays in fp32
  auto loss = critic(real).mean() + slope.norm() + real.mm(loose).sum();
  // WARN: :[[@LINE-1]]:15: warning: this call of 'NetImpl::forward' can run
  // WARN: :[[@LINE-2]]:52: warning: this call of 'mm' stays in fp32: it is not part of a model call
  // FIX: auto loss = mezzo::autocast([&] { return critic(real); }).mean()
  loss.backward(), optimizer.step();
  // WARN-COUNT-2: :[[@LINE-1]]:{{.*}} warning:
  // FIX: mezzo::backward(loss), mezzo::step(optimizer);
}
