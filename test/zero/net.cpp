#include "net.h"

#include <ATen/CPUGeneratorImpl.h>

#include "mezzo/mezzo.h"
#include "mezzo/ranks.h"

namespace mezzo::test::zero {
namespace {

/// One to four ranks get equal shares, so the mean of their losses is the whole batch's.
constexpr int64_t kRows = 24;

/// Keeps the gradients of a deep stack alive.
struct Residual : nn::Module {
  explicit Residual(const nn::Linear& built) : layer(register_module("layer", built)) {}
  Tensor forward(const Tensor& x) { return x + 0.1 * layer(x).tanh(); }

  nn::Linear layer;
};

}  // namespace

NetImpl::NetImpl(const nn::Sequential& middle_layers) {
  offsets = register_parameter("offsets", 0.2 * torch::randn({3, kWidth}));
  gain = register_parameter("gain", torch::tensor(1.1));
  input = register_module("input", nn::Linear(kFeatures, kWidth));
  middle = register_module("middle", middle_layers);
  branch = register_module("branch", nn::Linear(kWidth, kWidth));
  output = register_module("output", nn::Linear(kWidth, 2));
}

Tensor NetImpl::forward(const Tensor& x) {
  Tensor hidden = (input(x) + offsets.sum(0)).tanh();
  hidden = recomputes_middle ? checkpoint(middle, hidden) : middle->forward(hidden);
  if (takes_branch) hidden = hidden + branch(hidden).tanh();
  return gain * output(hidden);
}

nn::Sequential normed_layer() {
  return nn::Sequential(nn::LayerNorm(nn::LayerNormOptions({kWidth})), nn::Linear(kWidth, kWidth),
                        nn::Tanh());
}

nn::Sequential batch_norm_layer() { return nn::Sequential(nn::BatchNorm1d(kWidth)); }

nn::BatchNorm1dImpl& norm_of(const Net& model) {
  return *model->middle->ptr(0)->as<nn::BatchNorm1d>();
}

nn::Sequential deep_layers(int depth, int64_t width,
                           const std::function<void(nn::Linear&)>& place) {
  nn::Sequential layers(nn::Linear(kWidth, width));
  for (int i = 0; i < depth; ++i) {
    nn::Linear layer(width, width);
    if (place) place(layer);
    layers->push_back(std::make_shared<Residual>(layer));
  }
  layers->push_back(nn::Linear(width, kWidth));
  return layers;
}

Net make_net(torch::Device device, const MakeLayers& make_middle, int seed) {
  torch::manual_seed(seed);
  Net model(make_middle());
  if (!device.is_cpu()) model->to(device);
  return model;
}

Batch Batch::share_of(int owner) const {
  return {x.chunk(world_size())[owner], y.chunk(world_size())[owner]};
}

Batch whole_batch(int number, torch::Device device) {
  const auto generator = at::make_generator<at::CPUGeneratorImpl>(100 + number);
  const Tensor x = torch::randn({kRows, kFeatures}, generator).to(device);
  return {x, x.slice(1, 0, 2).sin() + x.slice(1, 2, 4) + 1};
}

Tensor values_of(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> rows;
  rows.reserve(tensors.size());
  for (const Tensor& tensor : weights(tensors)) rows.push_back(tensor.detach().flatten().cpu());
  return torch::cat(rows);
}

int64_t parameter_count(const Net& model) {
  int64_t count = 0;
  for (const Tensor& parameter : model->parameters()) count += parameter.numel();
  return count;
}

}  // namespace mezzo::test::zero
