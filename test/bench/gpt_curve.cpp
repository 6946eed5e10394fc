// Prints a small GPT's loss at each of 200 steps, in plain fp32. test/e2e/test_fusions.py converts a copy.
// Usage: gpt_curve adamw|sgd LAYERS WIDTH BATCH LENGTH VOCABULARY
#include <torch/torch.h>

#include <cstdio>

#include "gpt.h"

// Nine tokens in ten follow from the one before, so the loss falls far but never to zero.
torch::Tensor sampleText(int64_t batch, int64_t length, int64_t vocabulary) {
  std::vector<torch::Tensor> columns{torch::randint(vocabulary, {batch}, torch::kLong)};
  for (int64_t i = 0; i < length; ++i) {
    const auto noise = torch::randint(vocabulary, {batch}, torch::kLong);
    columns.push_back(torch::where(torch::rand({batch}) < 0.9, (7 * columns.back() + 3) % vocabulary, noise));
  }
  return torch::stack(columns, 1);
}

int main(int argc, char** argv) {
  if (argc != 7) return 2;
  const int64_t batch = std::stol(argv[4]), length = std::stol(argv[5]), vocabulary = std::stol(argv[6]);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  torch::manual_seed(0);
  Gpt model(std::stol(argv[2]), std::stol(argv[3]), vocabulary);
  model->to(device);
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  if (std::string(argv[1]) == "adamw") {
    optimizer = std::make_unique<torch::optim::AdamW>(model->parameters(), torch::optim::AdamWOptions(1e-3));
  } else {
    optimizer = std::make_unique<torch::optim::SGD>(model->parameters(), torch::optim::SGDOptions(0.05));
  }

  // There is no clip, which would hide from SGD a gradient of the wrong size.
  for (int step = 0; step < 200; ++step) {
    const auto text = sampleText(batch, length, vocabulary).to(device);
    optimizer->zero_grad();
    const auto logits = model(text.slice(1, 0, length));
    const auto loss = torch::cross_entropy_loss(logits.flatten(0, 1), text.slice(1, 1).flatten());
    loss.backward();
    optimizer->step();
    std::printf("loss %.9g\n", loss.item<double>());
  }
}
