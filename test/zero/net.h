// The model and the data of the tests on several ranks.
#pragma once

#include <torch/torch.h>

#include <functional>

namespace mezzo::test::zero {

using torch::Tensor;
namespace nn = torch::nn;

constexpr int64_t kFeatures = 5, kWidth = 7;

/// Its sizes split unevenly. `gain` and the last bias have fewer elements than there are ranks.
struct NetImpl : nn::Module {
  explicit NetImpl(const nn::Sequential& middle_layers);
  Tensor forward(const Tensor& x);

  nn::Linear input{nullptr};
  nn::Sequential middle{nullptr};
  nn::Linear branch{nullptr}, output{nullptr};
  Tensor offsets, gain;
  bool takes_branch = true;
  bool recomputes_middle = false;
};
TORCH_MODULE(Net);

/// Layers that take and give `kWidth` features.
using MakeLayers = std::function<nn::Sequential()>;

nn::Sequential normed_layer();
nn::Sequential batch_norm_layer();
/// For a model whose middle is that.
nn::BatchNorm1dImpl& norm_of(const Net& model);
/// `depth` square layers, each of which passes through `place` as soon as it is built.
nn::Sequential deep_layers(int depth, int64_t width,
                           const std::function<void(nn::Linear&)>& place = {});

/// One seed always gives the same weights.
Net make_net(torch::Device device, const MakeLayers& make_middle = normed_layer, int seed = 1);

struct Batch {
  Tensor x, y;

  Batch share_of(int owner) const;
};

/// The same in every process. It draws nothing from the default generator.
Batch whole_batch(int number, torch::Device device);

/// Full fp32 values in one row, on the host.
Tensor values_of(const std::vector<Tensor>& tensors);
inline Tensor values_of(const Tensor& tensor) { return values_of(std::vector{tensor}); }
inline Tensor values_of(const Net& model) { return values_of(model->parameters()); }
int64_t parameter_count(const Net& model);

}  // namespace mezzo::test::zero
