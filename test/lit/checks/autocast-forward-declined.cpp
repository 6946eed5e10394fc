// What cannot be a region stays in fp32 with a reason, and its layers get regions of their own.
// RUN: %convert
// RUN: FileCheck %s --check-prefix=SUMMARY < %t.summary
// SUMMARY: left in fp32:
// SUMMARY-NEXT: this call of 'Odd::raw' stays in fp32 between its layers: it runs code that needs fp32
// SUMMARY-NEXT: this reads a tensor's memory
#include <torch/script.h>

#include "net.h"

struct Pair { Tensor mean, spread; };
struct Double : torch::autograd::Function<Double> {
  static Tensor forward(torch::autograd::AutogradContext*, Tensor x) { return x.mm(x); }
  static std::vector<Tensor> backward(torch::autograd::AutogradContext*, std::vector<Tensor> g) { return g; }
};
float first(const Tensor& x) { return *x.data_ptr<float>(); }

struct Odd : nn::Module {
  Net net;
  Tensor kept, mask;
  std::vector<Tensor> trace;
  Tensor raw(Tensor x) { return net(x) * first(x); }
  // WARN: :[[@LINE-1]]:33: warning: this call of 'NetImpl::forward' can run
  // FIX: Tensor raw(Tensor x) { return mezzo::autocast([&] { return net(x); }) * first(x); }
  Tensor member(Tensor x) { auto h = net(x); trace.push_back(h + 1); return x; }
  // WARN: :[[@LINE-1]]:38: warning: this call of 'NetImpl::forward' can run
  void out(Tensor x, Tensor& y) { y = net(x); }
  // WARN: :[[@LINE-1]]:39: warning: this call of 'NetImpl::forward' can run
  Pair pair(Tensor x) { return {net(x), x}; }
  // WARN: :[[@LINE-1]]:33: warning: this call of 'NetImpl::forward' can run
  Tensor custom(Tensor x) { return Double::apply(net(x)); }
  // WARN: :[[@LINE-1]]:36: warning: under fp16 this function's backward gets scaled gradients
  // WARN: :[[@LINE-2]]:50: warning: this call of 'NetImpl::forward' can run
  Tensor half(Tensor x) { return net(x).to(torch::kHalf); }
  // WARN: :[[@LINE-1]]:34: warning: this call of 'NetImpl::forward' can run

  Tensor harmless(Tensor x, Tensor ids) {
    mask = torch::ones({2});
    std::vector<Tensor> local{net(x)};
    update(local[0]);
    return local[*ids.data_ptr<int64_t>()];
  }
  void update(Tensor& h) { h = net(h); }
  // FIX: void update(Tensor& h) { h = net(h); }
};

#define RUN_TWICE(model, x) model(model(x)) + 1

void run(Odd& odd, Net net, torch::jit::Module scripted, Tensor x, Tensor y) {
  odd.raw(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Odd::raw' stays in fp32 between its layers
  // WARN-NEXT: :16:40: note: this reads a tensor's memory
  // FIX: {{^}}  odd.raw(x);
  odd.member(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Odd::member' stays in fp32
  // WARN-NEXT: note: a 16-bit tensor would be stored here
  odd.out(x, y);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Odd::out' stays in fp32
  // WARN-NEXT: note: a 16-bit tensor would leave through a parameter
  odd.pair(x);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} it returns 'Pair', whose tensors a region cannot upcast
  odd.custom(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Odd::custom' stays in fp32
  // WARN-NEXT: note: this custom autograd function expects fp32
  odd.half(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Odd::half' stays in fp32
  // WARN-NEXT: note: this chooses a 16-bit type itself
  odd.harmless(x, x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Odd::harmless' can run
  // FIX: mezzo::autocast([&] { return odd.harmless(x, x); });
  RUN_TWICE(net->fc, x);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} it is written in the body of a macro
  // FIX-NEXT: {{^}}  RUN_TWICE(net->fc, x);
  scripted.forward({x});
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} stays in fp32: it runs a scripted module
  net(x); // NOLINT(mezzo-autocast-forward)
  // FIX: {{^}}  net(x); // NOLINT
}

struct Subtle : nn::Module {
  nn::Linear fc{2, 2};
  std::vector<float> table;
  Tensor blob(Tensor x) { auto h = fc(x); return h + torch::from_blob(table.data(), {2}, h.options()); }
  // WARN: :[[@LINE-1]]:36: warning: this call of 'Linear' can run
  Tensor epsilon(Tensor x) { auto h = fc(x); h += 1e-8; return h.log(); }
  // WARN: :[[@LINE-1]]:39: warning: this call of 'Linear' can run
  Tensor tapped(Tensor x, const std::function<void(Tensor)>& tap) { tap(fc(x)); return x; }
  // WARN: :[[@LINE-1]]:73: warning: this call of 'Linear' can run
  Tensor fine(Tensor x) { return fc(x).add_(0.5) + torch::zeros({2}).add_(-1e9); }
};

void run(Subtle& subtle, Tensor x, Tensor seen) {
  subtle.blob(x);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} stays in fp32
  // WARN-NEXT: note: this reads memory as another tensor's type
  subtle.epsilon(x);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} stays in fp32
  // WARN-NEXT: note: this needs fp32, but in place
  const auto tap = [&](Tensor h) { seen = h; };
  subtle.tapped(x, tap);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} stays in fp32
  // WARN-NEXT: note: a 16-bit tensor would be stored here
  subtle.fc(seen = subtle.fine(x));
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} its arguments assign a tensor
  // WARN: :[[@LINE-2]]:20: warning: this call of 'Subtle::fine' can run
  // FIX: {{^}}  subtle.fc(seen = mezzo::autocast([&] { return subtle.fine(x); }));
}
