// What the idiom programs share. A case is a namespace whose run() trains a tiny model and prints
// a line of figures for each step. The program's argument chooses the case.
#pragma once

#include <torch/torch.h>

#include <cstdio>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace nn = torch::nn;
using torch::Tensor;
using torch::optim::SGD;

inline std::string chosenCase(int argc, char** argv) {
  torch::manual_seed(0);
  return argc == 2 ? argv[1] : "";
}

struct Sample {
  int step;
  Tensor x, y;

  Tensor labels() const { return (y.select(1, 0) > 0).to(torch::kLong); }
};

// Four inputs and two noisy targets. The loss soon reaches the noise, so the last steps of a run
// look the same whether or not fp16 skipped a few of the first.
inline std::vector<Sample> samples(int steps = 50) {
  std::vector<Sample> all;
  for (int step = 0; step < steps; ++step) {
    const auto x = torch::randn({32, 4});
    all.push_back({step, x, x.slice(1, 0, 2) - 0.5 * x.slice(1, 2) + 0.5 * torch::randn({32, 2})});
  }
  return all;
}

struct TwoLayers : nn::Module {
  explicit TwoLayers(int64_t inputs = 4, int64_t outputs = 2)
      : first(register_module("first", nn::Linear(inputs, 8))), last(register_module("last", nn::Linear(8, outputs))) {}

  nn::Linear first, last;
};

struct MlpImpl : TwoLayers {
  using TwoLayers::TwoLayers;

  Tensor forward(const Tensor& x) { return last(first(x).tanh()); }
};
TORCH_MODULE(Mlp);

using Figures = std::initializer_list<std::pair<const char*, double>>;

inline void report(const Tensor& loss, Figures figures = {}) {
  std::printf("loss %.9g", loss.item<double>());
  for (const auto& [name, value] : figures) std::printf(" %s %.9g", name, value);
  std::printf("\n");
}

inline double magnitude(const Tensor& values) { return values.detach().abs().mean().item<double>(); }

// The same through a float pointer, so it throws on a 16-bit tensor.
inline double rawMagnitude(const Tensor& values) {
  const Tensor dense = values.detach().cpu().contiguous();
  const float* data = dense.data_ptr<float>();
  double total = 0;
  for (int64_t i = 0; i < dense.numel(); ++i) total += std::abs(data[i]);
  return total / static_cast<double>(dense.numel());
}

inline double gradientNorm(const std::vector<Tensor>& parameters) {
  double squares = 0;
  for (const Tensor& parameter : parameters) {
    if (parameter.grad().defined()) squares += parameter.grad().square().sum().item<double>();
  }
  return std::sqrt(squares);
}

// One plain update, for the cases whose idiom is somewhere else.
inline void descend(torch::optim::Optimizer& optimizer, const Tensor& loss, Figures figures = {}) {
  optimizer.zero_grad();
  loss.backward();
  std::printf("grad %.9g ", gradientNorm(optimizer.param_groups()[0].params()));
  optimizer.step();
  report(loss, figures);
}
