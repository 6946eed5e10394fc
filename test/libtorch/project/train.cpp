// Trains a convolution and a transformer block on images. Usage: train sgd|adam
#include <torch/torch.h>

#include <cstdio>
#include <memory>
#include <string>

namespace nn = torch::nn;
constexpr int64_t kWidth = 32, kHeads = 4, kClasses = 5, kImages = 256;

struct NetImpl : nn::Module {
  nn::Conv2d patches = register_module("patches", nn::Conv2d(nn::Conv2dOptions(3, kWidth, 2).stride(2)));
  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::Linear qkv = register_module("qkv", nn::Linear(kWidth, 3 * kWidth));
  nn::Linear up = register_module("up", nn::Linear(kWidth, 2 * kWidth));
  nn::Linear down = register_module("down", nn::Linear(2 * kWidth, kWidth));
  nn::Linear head = register_module("head", nn::Linear(kWidth, kClasses));

  torch::Tensor forward(const torch::Tensor& images) {
    auto x = patches(images).flatten(2).transpose(1, 2);
    const auto heads = qkv(norm(x)).unflatten(2, {3, kHeads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    x = x + torch::scaled_dot_product_attention(heads[0], heads[1], heads[2]).transpose(1, 2).flatten(2);
    x = x + down(torch::gelu(up(x)));
    return head(x.mean(1));
  }
};
TORCH_MODULE(Net);

struct Images : torch::data::Dataset<Images> {
  torch::Tensor labels = torch::randint(kClasses, {kImages}, torch::kLong);
  torch::Tensor images = torch::randn({kImages, 3, 8, 8}) + 0.3 * torch::randn({kClasses, 3, 1, 1}).index({labels});

  torch::data::Example<> get(size_t index) override { return {images[index], labels[index]}; }
  std::optional<size_t> size() const override { return kImages; }
};

int main(int argc, char** argv) {
  torch::manual_seed(0);
  Net model;
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  if (argc > 1 && std::string(argv[1]) == "sgd") {
    optimizer = std::make_unique<torch::optim::SGD>(model->parameters(), 0.2);
  } else {
    optimizer = std::make_unique<torch::optim::Adam>(model->parameters(), 3e-3);
  }
  auto loader = torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(
      Images().map(torch::data::transforms::Stack<>()), argc > 2 ? std::stoi(argv[2]) : 64);

  for (int epoch = 0; epoch < 8; ++epoch) {
    for (auto& batch : *loader) {
      optimizer->zero_grad();
      auto loss = torch::cross_entropy_loss(model->forward(batch.data), batch.target);
      loss.backward();
      optimizer->step();
      std::printf("loss %.9g\n", loss.item<double>());
    }
  }
  std::printf("weight %.9g\n", *model->head->weight.data_ptr<float>());
}
