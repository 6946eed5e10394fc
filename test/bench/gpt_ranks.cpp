// One rank's training in plain fp32, on a batch of its own. The benchmark converts a copy of this file with
// mezzo-tidy, and its config then adds sharding and clipping, as it does to gpt_deepspeed.py.
// Usage: gpt_ranks LAYERS WIDTH BATCH LENGTH
#include <torch/torch.h>

#include <cstdlib>

#include "gpt.h"
#include "measure.h"

int numberFromLauncher(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::stoi(value) : 0;
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  chooseDevice(numberFromLauncher("LOCAL_RANK"));
  const double idle = peakGiB();

  torch::manual_seed(0);
  Gpt model(std::stol(argv[1]), std::stol(argv[2]));
  model->to(kDevice);
  torch::optim::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(1e-4).weight_decay(0.01));
  torch::manual_seed(1 + numberFromLauncher("RANK"));
  const auto ids = torch::randint(kVocabulary, {std::stol(argv[3]), std::stol(argv[4])}, torch::kLong).to(kDevice);
  const auto targets = ids.roll(1, 1).flatten();

  torch::Tensor loss;
  const Timing step = timeSteps([&] {
    optimizer.zero_grad();
    loss = torch::cross_entropy_loss(model(ids).flatten(0, 1), targets);
    loss.backward();
    optimizer.step();
  });
  // The launcher passes on every rank's stderr, but only one's stdout.
  std::fprintf(stderr, "step_ms %.3f peak_gib %.4f idle_gib %.4f loss %.4f\n", step.median, peakGiB(), idle,
               loss.item<double>());
}
