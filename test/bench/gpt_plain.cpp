// The same training in plain fp32. The benchmark converts a copy of this file with mezzo-tidy.
// Usage: gpt_plain LAYERS WIDTH BATCH LENGTH
#include <torch/torch.h>

#include "gpt.h"

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  torch::manual_seed(0);
  Gpt model(std::stol(argv[1]), std::stol(argv[2]));
  model->to(kDevice);
  const auto parameters = model->parameters();
  torch::optim::AdamW optimizer(parameters, torch::optim::AdamWOptions(1e-4));
  const auto onDevice = torch::TensorOptions(kDevice);
  const auto ids = torch::randint(kVocabulary, {std::stol(argv[3]), std::stol(argv[4])}, onDevice.dtype(torch::kLong));
  const auto targets = ids.roll(1, 1).flatten();

  torch::Tensor loss;
  const auto update = [&](double limit) {
    nn::utils::clip_grad_norm_(parameters, limit);
    optimizer.step();
  };
  const double step = medianMilliseconds([&] {
    optimizer.zero_grad();
    loss = torch::cross_entropy_loss(model(ids).flatten(0, 1), targets);
    loss.backward();
    update(1.0);
  });
  const double peak = peakGiB();
  report(step, updateMilliseconds(update), peak, loss);
}
