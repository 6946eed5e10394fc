// A program written against mezzo::Engine. It trains from a DeepSpeed config, recomputes a block's activations,
// and keeps its checkpoints in run/. Stop it at any time, and it goes on from the last one.
// Usage: engine CONFIG [STOP_AFTER]
#include <mezzo/mezzo.h>
#include <torch/torch.h>

#include <cstdio>
#include <string>

namespace nn = torch::nn;
constexpr int64_t kFeatures = 8, kWidth = 16, kUpdates = 100, kUpdatesPerCheckpoint = 20;

struct Batch {
  torch::Tensor features, targets;
};

struct RegressorImpl : nn::Module {
  nn::Linear input = register_module("input", nn::Linear(kFeatures, kWidth));
  nn::Sequential block = register_module(
      "block", nn::Sequential(nn::LayerNorm(nn::LayerNormOptions({kWidth})), nn::Linear(kWidth, 2 * kWidth), nn::GELU(),
                              nn::Dropout(0.1), nn::Linear(2 * kWidth, kWidth)));
  nn::Linear output = register_module("output", nn::Linear(kWidth, 1));

  torch::Tensor forward(const Batch& batch) {
    const auto hidden = input(batch.features);
    return output(hidden + mezzo::checkpoint(block, hidden));
  }
};
TORCH_MODULE(Regressor);

Batch randomBatch(int64_t size, torch::Device device) {
  const auto features = torch::randn({size, kFeatures}).to(device);
  return {features, features.slice(1, 0, 1).abs() + features.slice(1, 1, 2)};
}

void train(const char* configPath, int64_t stopAfter) {
  torch::manual_seed(0);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  Regressor model;
  model->to(device);
  auto engine = mezzo::initialize(model, mezzo::Config(configPath).set("scheduler.params.total_num_steps", kUpdates));
  if (mezzo::has_checkpoint("run")) engine.load_checkpoint("run");

  while (engine.global_steps() < stopAfter) {
    const bool updates = engine.is_gradient_accumulation_boundary();
    const Batch batch = randomBatch(engine.micro_batch_size().value_or(16), device);
    const auto loss = torch::mse_loss(engine(batch), batch.targets);
    engine.backward(loss);
    engine.step();
    std::printf("loss %.9g\n", loss.item<double>());
    if (updates && engine.global_steps() % kUpdatesPerCheckpoint == 0) engine.save_checkpoint("run");
  }
  engine.export_weights("run/model.safetensors");
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    std::fprintf(stderr, "usage: %s CONFIG [STOP_AFTER]\n", argv[0]);
    return 2;
  }
  try {
    train(argv[1], argc == 3 ? std::stol(argv[2]) : kUpdates);
  } catch (const mezzo::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
