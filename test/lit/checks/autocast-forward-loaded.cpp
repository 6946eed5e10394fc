// With no module and no gradient, the shape of a network shows a model.
// RUN: %convert
#include "net.h"

struct Weights {
  Tensor first, second, pose;
};

Tensor predict(const Weights& w, const Tensor& x) { return x.mm(w.first).relu().mm(w.second); }
Tensor rotate(const Weights& w, const Tensor& points) { return points.mm(w.pose); }

int main() {
  Weights w;
  torch::load(w.first, "first.pt"), torch::load(w.second, "second.pt");
  predict(w, torch::ones({2, 2}));
  // WARN: :[[@LINE-1]]:3: warning: this call of 'predict' can run in 16 bits
  // FIX: mezzo::autocast([&] { return predict(w, torch::ones({2, 2})); });
  rotate(w, torch::ones({2, 3}));
  // FIX-NEXT: {{^}}  rotate(w, torch::ones({2, 3}));
}
