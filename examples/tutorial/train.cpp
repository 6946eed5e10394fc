// Learns which of three noisy rings a point lies on. docs/tutorial.md takes it from fp32 to two ranks.
#include <torch/torch.h>

#include <cstdio>

namespace nn = torch::nn;

struct Rings : torch::data::Dataset<Rings> {
  torch::Tensor labels, points;

  explicit Rings(int64_t count) : labels(torch::randint(3, {count}, torch::kLong)) {
    const auto angles = 6.28 * torch::rand({count, 1});
    const auto radii = 0.5 + labels.unsqueeze(1) + 0.1 * torch::randn({count, 1});
    points = radii * torch::cat({angles.cos(), angles.sin()}, 1);
  }

  torch::data::Example<> get(size_t index) override { return {points[index], labels[index]}; }
  std::optional<size_t> size() const override { return labels.size(0); }
};

int main() {
  torch::manual_seed(0);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  auto loader = torch::data::make_data_loader(Rings(1024).map(torch::data::transforms::Stack<>()), 32);
  const Rings test(256);

  nn::Sequential model(nn::Linear(2, 32), nn::GELU(), nn::Linear(32, 32), nn::GELU(), nn::Linear(32, 3));
  model->to(device);
  torch::optim::Adam optimizer(model->parameters(), 1e-2);

  for (int epoch = 1; epoch <= 10; ++epoch) {
    for (auto& batch : *loader) {
      optimizer.zero_grad();
      auto logits = model->forward(batch.data.to(device));
      auto loss = torch::cross_entropy_loss(logits, batch.target.to(device));
      loss.backward();
      optimizer.step();
    }

    const torch::NoGradGuard no_grad;
    auto scores = model->forward(test.points.to(device)).cpu();
    const auto correct = scores.argmax(1).eq(test.labels).sum().item<int>();
    std::printf("epoch %d loss %.9g correct %d%%\n", epoch,
                torch::cross_entropy_loss(scores, test.labels).item<double>(), 100 * correct / 256);
  }
  torch::save(model, "model.pt");
}
