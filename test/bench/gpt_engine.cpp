// What the engine adds to a step. One model is stepped in turns by an engine and by the calls that an engine makes.
// Usage: gpt_engine LAYERS WIDTH BATCH LENGTH
#include <mezzo/mezzo.h>
#include <torch/torch.h>

#include "gpt.h"
#include "measure.h"

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  torch::manual_seed(0);
  Gpt model(std::stol(argv[1]), std::stol(argv[2]));
  model->to(kDevice);
  torch::optim::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(1e-4));
  auto engine = mezzo::initialize(model, optimizer, mezzo::Config::from_json(R"({
    "gradient_clipping": 1, "scheduler": {"type": "WarmupLR"}})"));
  const auto onDevice = torch::TensorOptions(kDevice);
  const auto ids = torch::randint(kVocabulary, {std::stol(argv[3]), std::stol(argv[4])}, onDevice.dtype(torch::kLong));
  const auto lossOf = [targets = ids.roll(1, 1).flatten()](const torch::Tensor& logits) {
    return torch::cross_entropy_loss(logits.flatten(0, 1), targets);
  };

  const auto byHand = [&] {
    mezzo::backward(lossOf(mezzo::autocast([&] { return model(ids); })));
    mezzo::step(optimizer, mezzo::MaxNorm(1.0));
    optimizer.zero_grad();
  };
  const auto byEngine = [&] {
    engine.backward(lossOf(engine(ids)));
    engine.step();
  };
  std::vector<double> ratios;
  double elapsed = 0;
  for (int round = 0; round < 8 || elapsed < 20e3; ++round) {
    // In this order, a drift in the machine's speed cancels.
    double hand = millisecondsOf(byHand), engines = millisecondsOf(byEngine);
    engines += millisecondsOf(byEngine);
    hand += millisecondsOf(byHand);
    elapsed += hand + engines;
    if (round > 0) ratios.push_back(engines / hand);
  }
  std::sort(ratios.begin(), ratios.end());
  const auto quartile = [&](size_t number) { return ratios[ratios.size() * number / 4]; };
  std::printf("median %.4f low %.4f high %.4f rounds %zu\n", quartile(2), quartile(1), quartile(3), ratios.size());
}
