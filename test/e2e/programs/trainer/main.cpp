#include <cstdio>

#include "trainer.h"

int main() {
  torch::manual_seed(0);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  Trainer trainer(device);
  for (int step = 0; step < 80; ++step) {
    std::vector<std::pair<torch::Tensor, torch::Tensor>> batches;
    for (int i = 0; i < 3; ++i) {
      const auto x = torch::randn({32, 6}).to(device);
      batches.emplace_back(x, (x.sum(1) > 0).to(torch::kFloat));
    }
    const double loss = trainer.accumulate(batches);
    std::printf("loss %.9g norm %.9g\n", loss, trainer.update());
  }
}
