// A program that halves its own weights keeps them 16-bit.
// RUN: %fixes
// RUN: cp %s %t.cpp && %tidy --checks=-mezzo-checkpoint --fix %t.cpp -- %flags | FileCheck %s --check-prefix=OFF
// RUN: cmp %s %t.cpp
// OFF: warning: the whole program stays in fp32: 16-bit weights need this checkpoint converted, but its check is off
#include "net.h"

struct Early : nn::Module {
  Early() { to(torch::kBFloat16); }
  // FIX: Early() { mezzo::lower_weights(*this, torch::kBFloat16); }
};

int main(int count, char**) {
  Net net;
  net->to(torch::kCPU, torch::kHalf);
  // WARN: :[[@LINE-1]]:3: warning: small updates vanish in 16-bit weights that have no fp32 masters
  // FIX: mezzo::lower_weights(net, torch::kCPU, torch::kHalf);
  const auto chosen = count > 1 ? torch::kHalf : torch::kFloat;
  nn::Embedding table(4, 2);
  table->to(chosen);
  // FIX: mezzo::lower_weights(table, chosen);
  optim::SGD optimizer(net->parameters(), 0.1);
  // FIX-NOT: attach
  auto x = table(torch::zeros({1}, torch::kLong));
  // FIX: auto x = mezzo::fp32([&] { return table(torch::zeros({1}, torch::kLong)); });
  auto target = torch::ones({1, 2}, torch::kHalf) + torch::ones({1, 2}).to(chosen);
  // FIX-NEXT: torch::ones({1, 2}, torch::kFloat) + torch::ones({1, 2}).to(mezzo::upcast(chosen));
  torch::mse_loss(net(x), target).backward(), optimizer.step();
  TORCH_CHECK(x.scalar_type() == torch::kHalf);
  // WARN: :[[@LINE-1]]:{{.*}} warning: this tests for a 16-bit type
  torch::save(net, "net.pt");
  torch::save(torch::ones({2}).to(torch::kHalf), "small.pt");
  // FIX: torch::save(torch::ones({2}).to(torch::kHalf), "small.pt");
}
