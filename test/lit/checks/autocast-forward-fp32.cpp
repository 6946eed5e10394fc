// Code that is in fp32 on purpose stays there.
// RUN: %convert
// FIX: #include <mezzo/mezzo.h>
// FIX-NOT: #include <mezzo
#include <mezzo/mezzo.h>

#include "net.h"

struct Rotary : nn::Module {
  Net net;
  Tensor frequencies;
  Tensor forward(Tensor x) {
    auto positions = torch::arange(x.size(0), x.options());
    auto angles = torch::einsum("i,j->ij", {positions, frequencies});
    // WARN: :[[@LINE-1]]:19: warning: this call of 'einsum' gives angles
    // FIX: auto angles = mezzo::fp32([&] { return torch::einsum("i,j->ij", {positions, frequencies}); });
    auto h = net(x) * angles.cos();
    return h.to(torch::kFloat).t().mm(h).mm(h);
    // WARN: :[[@LINE-1]]:12: warning: this call of 'mm' reads a tensor that was upcast on purpose
    // FIX: return mezzo::fp32([&] { return h.to(torch::kFloat).t().mm(h); }).mm(h);
  }
};

Tensor exact(Net& net, Tensor x) { return net(x); }
// WARN: :[[@LINE-1]]:43: warning: {{.*}} its function is also called from code that must stay in fp32
// FIX: Tensor exact(Net& net, Tensor x) { return net(x); }

void run(Rotary& rotary, Net net, Tensor points, Tensor pose) {
  rotary.forward(points.mm(pose));
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Rotary::forward' can run
  // WARN: :[[@LINE-2]]:18: warning: this call of 'mm' only prepares the model's input
  // FIX: mezzo::autocast([&] { return rotary.forward(mezzo::fp32([&] { return points.mm(pose); })); });
  mezzo::fp32([&] { return net(points) + exact(net, points); });
  // FIX-NEXT: mezzo::fp32([&] { return net(points) + exact(net, points); });
  exact(net, points);
  const auto by_hand = [&] { return net(points); };
  // FIX: const auto by_hand = [&] { return net(points); };
  mezzo::autocast(by_hand);
  {
    mezzo::AutocastGuard region;
    net(points);
    // FIX: {{^}}    net(points);
  }
  net(pose);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'NetImpl::forward' can run
  // FIX: mezzo::autocast([&] { return net(pose); });
}
