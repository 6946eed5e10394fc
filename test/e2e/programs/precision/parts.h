// What the precision programs share. Their cases have the form of the idiom programs'.
#pragma once

#include "cases.h"

using torch::optim::Adam;

// About the smallest product that is lowered on a CPU, which may have to emulate it.
constexpr int64_t kRows = 256, kWidth = 128;

inline Tensor noise(double size = 1) { return size * torch::randn({kRows, kWidth}); }

// Wide rows with few causes, from which a model learns in few steps.
struct Features {
  explicit Features(int64_t causes = 4) : mix(torch::randn({causes, kWidth}) / std::sqrt(causes)) {}

  Tensor of(const Tensor& causes) const { return (causes.unsqueeze(-1) * mix).sum(-2); }

  Tensor mix;
};

inline nn::Linear wideLayer() { return nn::Linear(kWidth, kWidth); }

// Its layer `body` is large enough to be lowered, and takes no harm from that.
struct WithBody : nn::Module {
  nn::Linear body = register_module("body", wideLayer());
};

inline void freeze(nn::Module& layer) {
  for (Tensor& parameter : layer.parameters()) parameter.requires_grad_(false);
}

inline double shareOf(const Tensor& truths) { return truths.to(torch::kFloat).mean().item<double>(); }

inline void update(torch::optim::Optimizer& optimizer, const Tensor& loss) {
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
}

inline void learn(torch::optim::Optimizer& optimizer, const Tensor& loss, Figures figures = {}) {
  update(optimizer, loss);
  report(loss, figures);
}

// The gradient of a 3 x 3 kernel's side columns, which on a map one wide see only padding.
inline double strayGradient(const Tensor& weight) {
  return (weight.grad().select(3, 0).abs() + weight.grad().select(3, 2).abs()).max().item<double>();
}

struct Sine : nn::Module {
  explicit Sine(double omega) : omega(omega) {}

  Tensor forward(const Tensor& h) { return torch::sin(omega * h); }

  double omega;
};

// ALiBi in its one-row form: a slope times the key's position.
inline Tensor alibi(int64_t length, double slope) {
  return slope * torch::arange(length, torch::kFloat) + torch::full({length, length}, -INFINITY).triu(1);
}
