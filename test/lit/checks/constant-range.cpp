// Out of place, the op rules judge a constant by its value. In place, its tensor has to be fp32,
// which a region sees to unless a view shares the memory.
// RUN: %fixes
#include "net.h"

constexpr float kWorst = std::numeric_limits<float>::lowest();

struct Model : nn::Module {
  nn::Linear fc{2, 2};
  double epsilon = 1e-8, gain = 2;
  Tensor literal(Tensor x) { auto h = fc(x); h[0] += 1e-8; return h.log(); }
  // WARN: :[[@LINE-1]]:39: warning: {{.*}} changed in place in a way that needs fp32; wrap it in 'mezzo::upcast' [mezzo-constant-range]
  // WARN-NEXT: :[[@LINE-2]]:46: note: fp16 cannot hold this constant
  // FIX: { auto h = mezzo::upcast(fc(x)); h[0] += 1e-8;
  Tensor named(Tensor x, Tensor bad) { return fc(x).t().masked_fill_(bad, kWorst); }
  // FIX-NEXT: mezzo::upcast(fc(x)).t().masked_fill_(bad, kWorst);
  Tensor computed(Tensor x, Tensor bad) { return fc(x).index_put_({bad}, -(1 << 20)); }
  // FIX-NEXT: mezzo::upcast(fc(x)).index_put_(
  Tensor held(Tensor x) { return fc(x).t().clamp_min_(epsilon); }
  // FIX-NEXT: mezzo::upcast(fc(x)).t().clamp_min_(epsilon);
  Tensor squashed(Tensor x) { return fc(x).t().sigmoid_(); }
  // FIX-NEXT: mezzo::upcast(fc(x)).t().sigmoid_();
  Tensor unviewed(Tensor x) { return fc(x).add_(1e-8); }
  // FIX-NEXT: { return fc(x).add_(1e-8); }
  nn::LSTM lstm{2, 2};
  Tensor recurrent(Tensor x) { return std::get<0>(lstm(x)).add_(1e-8); }
  // FIX: std::get<0>(mezzo::upcast(lstm(x))).add_(1e-8);
  Tensor fine(Tensor x, Tensor bad) {
    auto h = fc(x).t().add_(0.5).mul_(gain).masked_fill_(bad, -INFINITY);
    // FIX: auto h = fc(x).t().add_(0.5)
    return (h.masked_fill(bad, -1e9) + epsilon) + torch::zeros({2}).add_(-1e9);
    // FIX-NEXT: return (h.masked_fill(bad, -1e9) + epsilon) + torch::zeros({2}).add_(-1e9);
  }
};

void run(Model& model, Tensor x) {
  model.literal(x), model.named(x, x), model.computed(x, x), model.held(x), model.squashed(x), model.fine(x, x);
  model.unviewed(x), model.recurrent(x);
}
