// Angles and geometry stay in fp32, and the rest of the model does not.
// RUN: %fixes
// RUN: FileCheck %s --check-prefix=SUMMARY --implicit-check-not="wrap it in" < %t.summary
// SUMMARY: kept exact inside a model:
// SUMMARY: this call of 'mm' gives angles or a matrix to invert, which 16 bits would spoil{{$}}
// A region judges positions at run time, but casts cannot.
// RUN: %tidy_casts %s -- %flags | FileCheck %s --check-prefix=CASTS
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
    // CASTS: :[[@LINE-1]]:17: warning: this call of 'Linear' reads positions
    // FIX: auto when = time(steps / 10);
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
  optim::SGD optimizer(model.parameters(), 0.1);
  model.forward(torch::ones({2}), torch::eye(2)).sum().backward();
  optimizer.step();
  // A toy's input is no position inside a model.
  Net net;
  net(torch::linspace(-1, 1, 8).view({4, 2}));
  // FIX: {{^}}  mezzo::autocast([&] { return net(torch::linspace(-1, 1, 8).view({4, 2})); });
}

struct Polar : nn::Module {
  Tensor waves = register_parameter("waves", torch::randn({2, 2}));
  Tensor forward(Tensor x) { return x.mm(waves).cos(); }
};

Tensor turn(Polar& polar, Tensor x) { return polar.forward(x); }
// WARN: :[[@LINE-1]]:46: warning: {{.*}} stays in fp32: all of its products must be exact
// FIX: { return polar.forward(x); }
