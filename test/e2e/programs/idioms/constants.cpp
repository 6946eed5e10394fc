// Constants that 16 bits cannot hold, and tensors that a model makes for itself.
#include <limits>

#include "cases.h"

// Trains a model that returns its output and one more tensor, which shows whether the idiom held.
template <class Net>
void trainAndWatch(double rate = 0.15) {
  Net net;
  SGD optimizer(net.parameters(), rate);
  for (const Sample& s : samples()) {
    const auto [output, watched] = net.forward(s.x);
    descend(optimizer, torch::mse_loss(output, s.y), {{"watched", magnitude(watched)}});
  }
}

using Watched = std::pair<Tensor, Tensor>;

// Hides the last column of every row, and all of the first row.
Tensor hiddenCells() {
  auto hidden = torch::zeros({32, 8}, torch::kBool);
  hidden.select(1, 7).fill_(true);
  hidden[0].fill_(true);
  return hidden;
}

// A literal -1e9 goes in by five routes. The row that is all masked must come out uniform.
namespace large_fill {
struct Net : TwoLayers {
  Watched forward(const Tensor& x) {
    const auto hidden = hiddenCells();
    auto h = first(x);
    auto inPlace = h.clone(), indexed = h.clone();
    inPlace.masked_fill_(hidden, -1e9);
    indexed.index_put_({hidden}, -1e9);
    auto weights = h.masked_fill(hidden, -1e9).softmax(1) + inPlace.softmax(1) + indexed.softmax(1) +
                   torch::where(hidden, torch::full_like(h, -1e9), h).softmax(1) +
                   torch::where(hidden, -1e9, h.clamp(-1e9, 1e9)).softmax(1);
    return {last(h.tanh() + 0.1 * weights), weights[0]};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace large_fill

// The mask is a tensor, added in place and handed to fused attention.
namespace additive_mask {
struct Net : TwoLayers {
  Tensor mask = register_buffer("mask", torch::zeros({32, 8}).masked_fill(hiddenCells(), -1e9));

  Watched forward(const Tensor& x) {
    auto h = first(x);
    auto scores = h.clone();
    scores += mask;
    const auto weights = scores.softmax(1);
    const auto queries = h.view({1, 1, 32, 8}), keys = queries.slice(2, 0, 8);
    const auto mixed = torch::scaled_dot_product_attention(queries, keys, keys.abs(), mask).view({32, 8});
    return {last(h.tanh() + 0.1 * weights + 0.01 * mixed), weights[0]};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace additive_mask

// The sentinel is a named constant, an expression, float's lowest value or a member.
namespace named_sentinel {
constexpr double kNever = -1e30;

struct Net : TwoLayers {
  double floor = -1e12;

  Watched forward(const Tensor& x) {
    const auto hidden = hiddenCells();
    const auto allowed = (~hidden).to(torch::kFloat);
    auto h = first(x);
    auto byMember = h.clone();
    byMember.masked_fill_(hidden, floor);
    const std::vector<Tensor> masked{h.masked_fill(hidden, kNever), byMember,
                                     torch::where(hidden, torch::ones_like(h) * -(1 << 24), h),
                                     h.masked_fill(hidden, std::numeric_limits<float>::lowest())};
    // Zero times an infinite logarithm would be NaN.
    return {last(h.tanh()), (allowed * torch::stack(masked).log_softmax(2)).sum(2)};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace named_sentinel

// A real infinity must not be made finite.
namespace true_infinity {
struct Net : TwoLayers {
  Watched forward(const Tensor& x) {
    auto h = first(x);
    const auto scores = h.masked_fill(torch::arange(8) == 7, -INFINITY);
    return {last(h.tanh() + scores.softmax(1)), scores.isinf().sum().to(torch::kFloat)};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace true_infinity

// Epsilons guard exact zeros: added, clamped to, added in place, and held in a member.
namespace epsilon {
struct Net : TwoLayers {
  double tiny = 1e-9;

  Watched forward(const Tensor& x) {
    auto h = first(x);
    const auto zeros = h.relu().masked_fill(hiddenCells(), 0).slice(0, 0, 1);
    auto nudged = zeros.clone();
    nudged += 1e-8;
    // Each term is near 1, and moves if its epsilon is enlarged.
    const auto logs = torch::log(zeros + 1e-8) / 18 * (zeros.clamp_min(1e-10).log() / 23) * (nudged.log() / 18);
    return {last(h.tanh()), logs * (1 + zeros / (zeros + tiny))};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace epsilon

// Squashed values whose distance from 1 is all that matters.
namespace just_below_one {
struct Net : TwoLayers {
  Watched forward(const Tensor& x) {
    auto h = first(x);
    const auto action = torch::tanh(0.1 * h + 5);
    const auto certain = torch::sigmoid(h + 30).clamp(1e-7, 1 - 1e-7);
    return {last(h.tanh()), torch::log(1 - action * action + 1e-6) * torch::log(1 - certain)};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace just_below_one

// Default factories make fp32 tensors that meet activations and then a layer.
namespace fp32_factory {
struct Net : TwoLayers {
  Watched forward(const Tensor& x) {
    const auto state = torch::zeros({x.size(0), 2});
    auto h = torch::cat({first(x).slice(1, 2), state}, 1) * torch::ones({8});
    h = torch::where(h > 3, torch::full({1}, 3.0), h);
    return {last(h.tanh()), h};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace fp32_factory

// A range and a running total borrow an activation's options, and outgrow 16 bits.
namespace inherited_dtype {
struct Net : TwoLayers {
  Watched forward(const Tensor& x) {
    auto h = first(x);
    const auto places = torch::arange(4100, h.options());
    auto total = torch::zeros_like(h);
    total += 4096;
    for (int i = 0; i < 4; ++i) total += 1;
    const auto smallestGap = places.diff().min();
    return {last(h.tanh()), smallestGap * (total - 4096)};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace inherited_dtype

// Writes by index put activations into fp32 tensors, and fp32 values into an activation.
namespace indexed_write {
struct Net : TwoLayers {
  Watched forward(const Tensor& x) {
    const auto rows = torch::arange(32);
    auto h = first(x);
    h.index_put_({torch::tensor({0})}, torch::ones({1, 8}));
    auto put = torch::zeros({32, 8}), added = torch::zeros({32, 8}), scattered = torch::zeros({32, 8});
    put.index_put_({rows}, h);
    added.index_add_(0, rows, h);
    scattered.scatter_(0, rows.unsqueeze(1).expand({32, 8}), h);
    const auto mean = torch::lerp(put + added + scattered, h, 0.5) / 2;
    return {last(mean.tanh()), mean[0]};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace indexed_write

// A residual is added in place, and a view taken earlier must see it.
namespace in_place_sum {
struct Net : TwoLayers {
  Watched forward(const Tensor& x) {
    auto h = first(x);
    const auto view = h.slice(1, 0, 4);
    h += x.repeat({1, 2});
    return {last(h.tanh()), view};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace in_place_sum

// Points far from the origin are turned. The cast says that the product needs fp32.
namespace geometry {
struct Net : TwoLayers {
  Tensor axes = register_buffer("axes", torch::eye(4).roll(1, 0));

  Watched forward(const Tensor& x) {
    const auto points = (x + 5000).to(torch::kFloat);
    const auto local = points.matmul(axes) - 5000;
    return {last(first(local).tanh()), local};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace geometry

// Angles are a product of positions and frequencies, and reach it through a member and a helper.
namespace angles {
Tensor outerProduct(const Tensor& column, const Tensor& row) { return column.unsqueeze(1).matmul(row.unsqueeze(0)); }

struct Net : TwoLayers {
  Tensor frequencies = register_buffer("frequencies", torch::pow(0.7, torch::arange(8.0)));

  Watched forward(const Tensor& x) {
    const auto places = torch::arange(x.size(0), x.options()) + 5000;
    const auto waves = outerProduct(places, frequencies).sin();
    return {last((first(x) + 0.1 * waves).tanh()), waves[1][0]};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace angles

// LibTorch has no 16-bit determinant or inverse.
namespace determinant {
struct Net : TwoLayers {
  Watched forward(const Tensor& x) {
    auto h = first(x);
    const auto spread = h.t().mm(h) / 32;
    auto shifted = spread.clone();
    shifted.diagonal().add_(1);
    return {last(h.tanh()), torch::logdet(shifted) * torch::det(shifted) * torch::inverse(shifted).trace()};
  }
};

void run() { trainAndWatch<Net>(); }
}  // namespace determinant

// An LSTM and a GRU get fp32 inputs and fp32 initial states.
namespace recurrent_layers {
struct Net : nn::Module {
  nn::LSTM lstm = register_module("lstm", nn::LSTM(4, 8));
  nn::GRU gru = register_module("gru", nn::GRU(4, 8));
  nn::Linear head = register_module("head", nn::Linear(8, 2));

  Watched forward(const Tensor& x) {
    const auto series = x.expand({2, 32, 4}), start = torch::zeros({1, 32, 8});
    auto [remembered, state] = lstm->forward(series, std::make_tuple(start, start));
    auto [gated, end] = gru->forward(series, start);
    return {head(remembered[1] + gated[1]), std::get<1>(state) + end};
  }
};

void run() { trainAndWatch<Net>(0.4); }
}  // namespace recurrent_layers

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "large_fill") large_fill::run();
  if (name == "additive_mask") additive_mask::run();
  if (name == "named_sentinel") named_sentinel::run();
  if (name == "true_infinity") true_infinity::run();
  if (name == "epsilon") epsilon::run();
  if (name == "just_below_one") just_below_one::run();
  if (name == "fp32_factory") fp32_factory::run();
  if (name == "inherited_dtype") inherited_dtype::run();
  if (name == "indexed_write") indexed_write::run();
  if (name == "in_place_sum") in_place_sum::run();
  if (name == "geometry") geometry::run();
  if (name == "angles") angles::run();
  if (name == "determinant") determinant::run();
  if (name == "recurrent_layers") recurrent_layers::run();
}
