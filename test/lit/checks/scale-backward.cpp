// RUN: %convert
#include "net.h"

struct Lion : optim::Adam {
  using Adam::Adam;
  Tensor step(LossClosure closure = nullptr) override {
    for (auto& p : parameters()) p.sub_(p.grad().sign());
    return Adam::step(closure);
    // FIX: return Adam::step(closure);
  }
};
struct Environment { void step(); void backward(); };
void Environment::step() {}
void Environment::backward() {}

void backward_forms(Net net, Tensor loss, Tensor seed, Tensor* pointer) {
  loss.backward();
  // WARN: :[[@LINE-1]]:3: warning: 16-bit gradients need a loss scale; call 'mezzo::backward' [mezzo-scale-backward]
  // FIX: {{^}}  mezzo::backward(loss);
  (loss / 4).backward();
  // WARN: :[[@LINE-1]]:3: warning:
  // FIX-NEXT: {{^}}  mezzo::backward(loss / 4);
  pointer->backward(seed, /*retain_graph=*/true);
  // WARN: :[[@LINE-1]]:3: warning:
  // FIX-NEXT: {{^}}  mezzo::backward(*pointer, seed, /*retain_graph=*/true);
  net(seed).sum()
      .backward({}, true);
  // WARN-COUNT-2: :[[@LINE-2]]:3: warning:
  // FIX-NEXT: {{^}}  mezzo::backward(mezzo::autocast([&] { return net(seed); }).sum(), {}, true);
  loss /* kept */ .backward();
  // WARN: :[[@LINE-1]]:3: warning:
  // FIX-NEXT: {{^}}  mezzo::backward(loss /* kept */ );
  torch::autograd::backward({loss, seed}, {seed, loss});
  // WARN: :[[@LINE-1]]:3: warning:
  // FIX-NEXT: {{^}}  mezzo::backward({loss, seed}, {seed, loss});
  loss.register_hook([](Tensor gradient) { return gradient; });
  // WARN: :[[@LINE-1]]:3: warning: this hook runs inside backward
}

void step_forms(optim::SGD& object, std::vector<std::unique_ptr<optim::Optimizer>>& all, Lion* lion,
                optim::StepLR& schedule, Environment& environment) {
  if (lion) object.step();
  // WARN: :[[@LINE-1]]:13: warning: a step must be skipped after an overflow
  // FIX: if (lion) mezzo::step(object);
  all[0]->step(nullptr);
  // WARN: :[[@LINE-1]]:3: warning:
  // FIX-NEXT: {{^}}  mezzo::step(*all[0]);
  lion->step();
  // WARN: :[[@LINE-1]]:3: warning:
  // FIX-NEXT: {{^}}  mezzo::step(*lion);
  schedule.step(), environment.step(), environment.backward();
  // FIX-NEXT: {{^}}  schedule.step(), environment.step(), environment.backward();
}

void clip_forms(Net net) {
  nn::utils::clip_grad_norm_(net->parameters(), 1.0);
  // WARN: :[[@LINE-1]]:3: warning: clipping can run on fused kernels
  // FIX: {{^}}  mezzo::clip_grad_norm_(net->parameters(), 1.0);
  using namespace nn::utils;
  std::printf("%f", clip_grad_norm_(net->parameters(), 1.0, 1));
  // WARN: :[[@LINE-1]]:21: warning:
  // FIX: std::printf("%f", mezzo::clip_grad_norm_(net->parameters(), 1.0, 1).value());
  clip_grad_value_(net->parameters(), 1.0);
  // WARN: :[[@LINE-1]]:3: warning:
  // FIX-NEXT: {{^}}  mezzo::clip_grad_value_(net->parameters(), 1.0);
}

struct Trainer {
  explicit Trainer(Net given) : net(given), optimizer(net->parameters()) {
    // WARN: :[[@LINE-1]]:55: warning: mezzo must know this model
    // FIX: optimizer(net->parameters()) {
    // FIX-NEXT: {{^}}    mezzo::attach(net);
    net->train();
  }
  Net net;
  optim::Adam optimizer;
};

std::unique_ptr<optim::Optimizer> attach_forms(Net a, NetImpl& b, Net only_counted, std::vector<Net> many) {
  optim::Adam first(a->parameters(), 1e-3);  // A comment stays on its line.
  // WARN: :[[@LINE-1]]:21: warning:
  // FIX: stays on its line.
  // FIX-NEXT: {{^}}  mezzo::attach(a);
  std::printf("%zu", only_counted->parameters().size());
  for (auto& each : many) optim::SGD(each->parameters(), 0.1);
  // FIX-NEXT: only_counted->parameters()
  // FIX-NEXT: for (auto& each : many)
  return std::make_unique<optim::SGD>(b.parameters(), 0.1);
  // WARN: :[[@LINE-1]]:39: warning:
  // FIX-NEXT: {{^}}  mezzo::attach(b);
  // FIX-NEXT: {{^}}  return std::make_unique
}
