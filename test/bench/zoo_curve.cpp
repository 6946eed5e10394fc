// Prints a workload's loss at each of 200 steps, in plain fp32. test/e2e/test_zoo.py converts a copy.
// Usage: zoo_curve adamw|sgd RATE WORKLOAD...
#include "workloads.h"

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  torch::manual_seed(0);
  Workload work = workloadOf({argv + 3, argv + argc});
  work.model->to(device);
  const auto inputs = work.inputs.to(device), targets = work.targets.to(device);
  const double rate = std::stod(argv[2]);
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  if (std::string(argv[1]) == "adamw") {
    optimizer = std::make_unique<torch::optim::AdamW>(work.model->parameters(), torch::optim::AdamWOptions(rate));
  } else {
    optimizer = std::make_unique<torch::optim::SGD>(work.model->parameters(), torch::optim::SGDOptions(rate));
  }

  // There is no clip, which would hide from SGD a gradient of the wrong size.
  for (int step = 0; step < 200; ++step) {
    optimizer->zero_grad();
    const auto loss = torch::cross_entropy_loss(work.model->forward(inputs).flatten(0, -2), targets);
    loss.backward();
    optimizer->step();
    std::printf("loss %.9g\n", loss.item<double>());
  }
}
