// RUN: %fixes
#include "net.h"

Tensor saliency(Net net, Tensor image) {
  image.requires_grad_();
  net(image).max().backward();
  // FIX: mezzo::checked_backward(mezzo::autocast([&] { return net(image); }).max());
  return image.grad();
  // FIX-NEXT: return image.grad();
}

void penalise(Net critic, optim::Adam& optimizer, Tensor mixed) {
  auto score = critic(mixed);
  // FIX: auto score = mezzo::autocast([&] { return critic(mixed); });
  auto slope = torch::autograd::grad({score.sum()}, {mixed}, {}, true, true)[0];
  // WARN: :[[@LINE-1]]:16: warning: a 16-bit derivative needs a loss scale; call 'mezzo::grad'
  // FIX-NEXT: auto slope = mezzo::grad({score.sum()}, {mixed}, {}, true, true)[0];
  (slope.flatten(1).norm(2, 1) - 1).pow(2).mean().backward(), optimizer.step();
}

void by_product(Net critic, Tensor x) {
  auto slope = torch::autograd::grad({critic(x).sum()}, {x})[0];
  // FIX: auto slope = mezzo::grad(
  (slope * slope).sum(1).sqrt();
}

void adapt(Net net, Tensor x) {
  auto steps = torch::autograd::grad({net(x).sum()}, net->parameters());
  // FIX: auto steps = mezzo::grad({mezzo::autocast([&] { return net(x); }).sum()}, net->parameters());
}

void solve(Net field, optim::Adam& optimizer, Tensor edge) {
  auto x = field(edge).detach();
  // FIX: auto x = mezzo::autocast([&] { return field(edge); }).detach();
  auto u = field(x);
  // WARN: :[[@LINE-1]]:12: warning: {{.*}} stays in fp32: its derivative is a result of the model
  // FIX: auto u = field(x);
  auto slope = torch::autograd::grad({u.sum()}, {x}, {}, true, true)[0];
  // WARN: :[[@LINE-1]]:16: warning: this gradient stays in fp32: it is a result of the model
  // FIX-NEXT: auto slope = torch::autograd::grad(
  ((slope - u).pow(2).mean() + field(edge).sum()).backward(), optimizer.step();
  // FIX-NEXT: mezzo::backward((slope - u).pow(2).mean() + mezzo::autocast([&] { return field(edge); }).sum())
}

void closures(Net net, optim::LBFGS& lbfgs, optim::Adam& adam, Tensor x) {
  auto loss = lbfgs.step([&] {
    // FIX: auto loss = mezzo::step(lbfgs, [&] {
    auto trial = net(x).sum();
    trial.backward();
    // FIX: mezzo::backward(trial);
    return trial;
  });
  loss = adam.step();
  // FIX: loss = mezzo::step(adam, nullptr);
}
