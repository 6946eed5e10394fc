// Positions, angles and geometry stay in fp32, and the rest of the model does not.
// RUN: %fixes
// RUN: FileCheck %s --check-prefix=SUMMARY --implicit-check-not="wrap it in" < %t.summary
// SUMMARY: kept exact inside a model:
// SUMMARY: this call of 'Linear' reads positions, which 16 bits would round{{$}}
#include "net.h"

Tensor project(const Tensor& points, const Tensor& pose) { return points.matmul(pose); }
// WARN: :[[@LINE-1]]:67: warning: this call of 'matmul' involves nothing that is learned
// FIX: { return mezzo::fp32([&] { return points.matmul(pose); }); }

struct Model : nn::Module {
  nn::Linear time{1, 2}, hidden{2, 2}, head{2, 2};
  Tensor steps, waves, mix;
  Model() {
    steps = register_buffer("steps", torch::arange(1000.0).unsqueeze(1));
    waves = register_parameter("waves", torch::randn({2, 2}));
    mix = torch::randn({2, 2});
    register_parameter("mix", mix);
  }
  Tensor forward(Tensor x, Tensor pose) {
    auto when = time(steps / 10);
    // WARN: :[[@LINE-1]]:17: warning: this call of 'Linear' reads positions
    // FIX: auto when = mezzo::fp32([&] { return time(steps / 10); });
    auto features = (6.28 * project(x, pose).mm(waves)).sin();
    // WARN: :[[@LINE-1]]:29: warning: this call of 'mm' gives angles
    // FIX-NEXT: auto features = (6.28 * mezzo::fp32([&] { return project(x, pose).mm(waves); })).sin();
    auto h = hidden(x.to(torch::kFloat)).mm(mix) + when + features;
    // FIX-NEXT: auto h = hidden(x.to(torch::kFloat)).mm(mix) + when + features;
    auto back = h.to(torch::kFloat).type_as(h).mm(mix);
    // FIX-NEXT: auto back = h.to(torch::kFloat).type_as(h).mm(mix);
    return head(back.to(torch::kFloat));
    // WARN: :[[@LINE-1]]:12: warning: this call of 'Linear' reads a tensor that was upcast on purpose
    // FIX-NEXT: return mezzo::fp32([&] { return head(back.to(torch::kFloat)); });
  }
};

int main() {
  Model model;
  model.forward(torch::ones({2}), torch::eye(2));
  // A toy's input is no position inside a model.
  Net net;
  net(torch::linspace(-1, 1, 8).view({4, 2}));
  // FIX: {{^}}  mezzo::autocast([&] { return net(torch::linspace(-1, 1, 8).view({4, 2})); });
}
