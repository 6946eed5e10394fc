// A program that trains through an engine is converted already.
// RUN: %inputs && cp %s %t.cpp && %tidy --fix %t.cpp -- %flags 2>&1 | FileCheck %s --implicit-check-not=warning:
// RUN: cmp %s %t.cpp
// RUN: %tidy_casts --fix %t.cpp -- %flags 2>&1 | FileCheck %s --implicit-check-not=warning:
// RUN: cmp %s %t.cpp
// CHECK: nothing more was converted
// CHECK-NEXT: no model call was left in fp32
#include <mezzo/engine.h>

#include "net.h"

void learn(mezzo::EngineBase& engine, const Tensor& loss) {
  engine.backward(loss);
  engine.step();
}

int main() {
  Net net;
  auto engine = mezzo::initialize(net, "ds_config.json");
  auto layers = mezzo::initialize(nn::Sequential(nn::Linear(2, 2)), "ds_config.json");
  const auto x = torch::ones({2, 2});
  engine.backward(engine(x).sum() + engine.forward(x).sum());
  engine.step();
  learn(layers, layers(x).sum());
  learn(engine, engine.run([&] { return net->fc(net(x)); }).sum());
}
