// The gradients are near 1e-9, which is zero in fp16, and the rate makes up for it. SGD learns
// this only if the loss is scaled up and the gradients down again, by the same factor.
#include <torch/torch.h>

#include <cstdio>

int main() {
  torch::manual_seed(0);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  torch::nn::Sequential model(torch::nn::Linear(8, 16), torch::nn::ReLU(), torch::nn::Linear(16, 4));
  model->to(device);
  torch::optim::SGD optimizer(model->parameters(), 1e6);

  for (int step = 0; step < 60; ++step) {
    const auto x = torch::randn({64, 8}).to(device);
    const auto error = torch::mse_loss(model->forward(x), x.slice(1, 4));
    optimizer.zero_grad();
    (error * 1e-7).backward();
    optimizer.step();
    std::printf("loss %.9g\n", error.item<double>());
  }
}
