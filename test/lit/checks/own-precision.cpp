// The program's own autocast switches and loss scale give way to mezzo's.
// RUN: %fixes
// RUN: FileCheck %s --check-prefix=SUMMARY < %t.summary
#include <ATen/autocast_mode.h>

#include "include/ATen/CUDAGraph.h"
#include "net.h"

struct Autocast {
  bool was_on = at::autocast::is_autocast_enabled(torch::kCUDA);
  // FIX: bool was_on = mezzo::is_autocast_enabled(torch::kCUDA);
  explicit Autocast(bool on) { at::autocast::set_autocast_enabled(torch::kCUDA, on); }
  // WARN: :[[@LINE-1]]:32: warning: mezzo's regions take the place of LibTorch's autocast
  // FIX-NEXT: { mezzo::set_autocast_enabled(torch::kCUDA, on); }
  ~Autocast() { at::autocast::set_enabled(was_on), at::autocast::set_cpu_enabled(false); }
  // FIX-NEXT: { mezzo::set_autocast_enabled(was_on), mezzo::set_cpu_autocast_enabled(false); }
};

Tensor follow(Tensor x) { return x.to(at::autocast::get_autocast_dtype(torch::kCUDA)); }
// FIX: { return x.to(mezzo::get_autocast_dtype(torch::kCUDA)); }

struct Scaler {
  Tensor scale = torch::full({}, 65536.0), growth = torch::zeros({}, torch::kInt);
  Tensor scaled(const Tensor& loss) { return loss * scale; }
  // WARN: :[[@LINE-1]]:53: warning: mezzo's loss scale takes the place of this one
  // FIX: { return loss * mezzo::no_scale(scale); }
  void step(optim::Optimizer& optimizer) {
    std::vector<Tensor> gradients;
    for (auto& p : optimizer.parameters()) gradients.push_back(p.grad());
    Tensor found = torch::zeros({});
    at::_amp_foreach_non_finite_check_and_unscale_(gradients, found, scale.reciprocal());
    // FIX: (gradients, found, mezzo::no_scale(scale.reciprocal()));
    if (found.item<float>() == 0) optimizer.step();
    // FIX-NEXT: mezzo::step(optimizer);
    at::_amp_update_scale_(scale, growth, found, 2.0, 0.5, 2000);
    // FIX-NEXT: at::_amp_update_scale_(scale, growth, found, 2.0, 0.5, 2000);
  }
};

int main(int count, char**) {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
  Scaler scaler;
  auto graph = std::make_unique<at::cuda::CUDAGraph>();
  if (count > 2) graph->capture_begin();
  // WARN: :[[@LINE-1]]:18: warning: a replay would bypass mezzo's checks
  // FIX: if (count > 2) mezzo::prepare_capture(graph)->capture_begin();
  const Autocast autocast(count > 1);
  scaler.scaled(net(torch::ones({2})).sum()).backward();
  // FIX: mezzo::backward(scaler.scaled(mezzo::autocast([&] { return net(torch::ones({2})); }).sum()));
  scaler.step(optimizer);
  follow(torch::ones({2}));
}
// SUMMARY: 5 uses of LibTorch's autocast replaced
// SUMMARY-NEXT: 2 uses of a loss scale replaced
// SUMMARY: in fp32 only if it runs:
