// Habits of real programs, in three files: a loss inside the model, a result that is a struct,
// accumulation, tied and frozen weights, two optimizers and a schedule.
#pragma once

#include <torch/torch.h>

struct EncoderImpl : torch::nn::Module {
  torch::nn::Linear input = register_module("input", torch::nn::Linear(6, 12));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(12));
  torch::nn::Linear frozen = register_module("frozen", torch::nn::Linear(12, 12));

  torch::Tensor encode(const torch::Tensor& x) { return frozen(norm(input(x)).relu()); }

  torch::Tensor reconstructionLoss(const torch::Tensor& x) {
    const auto rebuilt = encode(x).matmul(input->weight);
    const auto gap = rebuilt - x;
    return (gap * gap).mean();
  }
};
TORCH_MODULE(Encoder);

struct Guess {
  torch::Tensor probability;
  float confidence;
};

struct Classifier : torch::nn::Module {
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(12, 1));

  Guess forward(const torch::Tensor& features) {
    const auto probability = layer(features).sigmoid().squeeze(1);
    const auto onHost = probability.detach().cpu();
    return {probability, onHost.data_ptr<float>()[0]};
  }
};

class Trainer {
 public:
  explicit Trainer(torch::Device device);

  template <class Batches>
  double accumulate(const Batches& batches) {
    double total = 0;
    for (const auto& [x, label] : batches) {
      const auto guess = classifier_->forward(encoder_->encode(x));
      const auto loss = encoder_->reconstructionLoss(x) + torch::binary_cross_entropy(guess.probability, label);
      (loss / static_cast<double>(batches.size())).backward();
      total += loss.template item<double>();
    }
    return total;
  }

  double update();

 private:
  Encoder encoder_;
  std::shared_ptr<Classifier> classifier_ = std::make_shared<Classifier>();
  std::vector<std::unique_ptr<torch::optim::Optimizer>> optimizers_;
  std::unique_ptr<torch::optim::StepLR> schedule_;
};
