// Every program here is correct, and all but the last line could mislead an analysis.
// RUN: %inputs && %tidy '--checks=-*,mezzo-dtype-mismatch' %s -- %flags | grep 'will throw' | FileCheck %s --implicit-check-not=warning:
#include "net.h"

nn::Linear halved() {
  nn::Linear layer(2, 2);
  layer->to(torch::kHalf);
  return layer;
}
Tensor ones() { return torch::ones({2}); }
void narrow(Tensor& x) { x = x.to(torch::kHalf); }
void narrow(nn::Module& model) { model.to(torch::kHalf); }

void changed_elsewhere() {
  auto layer = halved();
  Tensor a = ones(), b = ones(), c = ones(), d = ones(), e = ones();
  narrow(a);
  Tensor& alias = b;
  alias = b.to(torch::kHalf);
  [&] { c = c.to(torch::kHalf); }();
  std::tie(d, std::ignore) = std::make_pair(a, 1);
  *&e = a;
  std::vector<Tensor> all{ones()}, more{ones()};
  for (auto& each : all) each = each.to(torch::kHalf);
  std::transform(more.begin(), more.end(), more.begin(), [](Tensor x) { return x.to(torch::kHalf); });
  layer(a), layer(b), layer(c), layer(d), layer(e), layer(all[0]), layer(more[0]);
}

Tensor by_type(nn::Linear layer, Tensor x) {
  if (x.scalar_type() != torch::kHalf) return layer(x.to(torch::kHalf));
  return layer(x);
}
Tensor by_flag(nn::Linear layer, Tensor x, bool narrows) { return narrows ? layer(x.to(torch::kHalf)) : layer(x); }

void paths(bool flag) {
  auto layer = halved();
  by_type(layer, ones()), by_flag(layer, ones(), true);
  Tensor state = ones(), x = ones();
  for (int i = 0; i < 3; ++i) {
    if (i > 0) layer(state);
    state = state.to(torch::kHalf);
  }
  nn::Linear maybe(2, 2);
  if (flag) maybe->to(torch::kHalf);
  if (flag) x = x.to(torch::kHalf);
  maybe(x);
}

void promotion() {
  auto layer = halved();
  auto h = layer(ones().type_as(layer->weight));
  layer(h * ones().sum()), layer(h * torch::ones({})), layer(h + torch::zeros({2}, h.options()));
  layer(h.add_(ones())), layer(h + torch::arange(2)), layer(h.masked_fill(ones() > 0, 0));
  nn::BatchNorm1d norm(2);
  layer(norm(h));
  nn::LayerNorm bare(nn::LayerNormOptions({2}).elementwise_affine(false));
  bare->to(torch::kHalf);
  bare(ones());
}

void models() {
  const auto half = torch::ones({2}, torch::kHalf);
  nn::Linear shared(2, 2), visited(2, 2), passed(2, 2), restored = halved();
  nn::Sequential stack(shared);
  stack->to(torch::kHalf);
  shared(half);
  narrow(*passed);
  passed(half);
  restored->to(torch::kFloat);
  restored(ones());
  visited->apply([](nn::Module& each) { each.to(torch::kHalf); });
  visited(half);
  Net net;
  net->to(torch::kHalf);
  net->fc->to(torch::kFloat);
  net(ones());
  nn::Sequential lookup(nn::Embedding(2, 2), nn::Linear(2, 2)), plain(nn::ReLU{});
  lookup->to(torch::kHalf), plain->to(torch::kHalf);
  lookup->forward(torch::zeros({1}, torch::kLong)), plain->forward(ones());
}

void read(const Tensor& values, bool is_double) {
  if (is_double) values.data_ptr<double>();
  else values.data_ptr<float>();
}

void doubles() {
  const auto wide = torch::ones({2}, torch::kDouble);
  read(wide, true), read(ones(), false);
  wide.dot(torch::ones({2}, torch::TensorOptions().dtype<double>())), (ones() * wide.matmul(wide)).dot(ones());
  Tensor x = ones();
  x.set_data(wide);
  x.dot(wide);
  nn::Linear later(2, 2);
  const std::function<void()> run = [&] { later(wide); };
  later->to(torch::kDouble);
  run();
  nn::Linear rebound(2, 2);
  rebound->weight = rebound->weight.to(torch::kDouble);
  rebound(wide);
  nn::Embedding table(nn::EmbeddingOptions(2, 1)._weight(wide.view({2, 1})));
  table(torch::arange(2)).flatten().dot(wide);
}

int main(int count, char**) {
  changed_elsewhere(), paths(count > 1), promotion(), models(), doubles();
  halved()(ones());
  // CHECK: :[[@LINE-1]]:3: warning: 'Linear' will throw
}
