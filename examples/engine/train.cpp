// A program written against mezzo::Engine. It trains from a DeepSpeed config, recomputes a block's activations,
// and saves a checkpoint in run/ after each epoch. Stop it at any time, and it goes on from the last one.
// Usage: [mezzo-run -n RANKS] engine CONFIG [STOP_AFTER_UPDATES]
#include <mezzo/mezzo.h>
#include <torch/torch.h>

#include <cstdio>
#include <string>

namespace nn = torch::nn;
constexpr int64_t kFeatures = 8, kWidth = 16, kUpdates = 100, kUpdatesPerEpoch = 20;

struct RegressorImpl : nn::Module {
  nn::Linear input = register_module("input", nn::Linear(kFeatures, kWidth));
  nn::Sequential block = register_module(
      "block", nn::Sequential(nn::LayerNorm(nn::LayerNormOptions({kWidth})), nn::Linear(kWidth, 2 * kWidth), nn::GELU(),
                              nn::Dropout(0.1), nn::Linear(2 * kWidth, kWidth)));
  nn::Linear output = register_module("output", nn::Linear(kWidth, 1));

  torch::Tensor forward(const torch::Tensor& features) {
    const auto hidden = input(features);
    return output(hidden + mezzo::checkpoint(block, hidden));
  }
};
TORCH_MODULE(Regressor);

struct Points : torch::data::Dataset<Points> {
  explicit Points(int64_t count) : features(torch::randn({count, kFeatures})) {}

  torch::data::Example<> get(size_t index) override {
    const auto point = features[index];
    return {point, point.slice(0, 0, 1).abs() + point.slice(0, 1, 2)};
  }
  std::optional<size_t> size() const override { return features.size(0); }

  torch::Tensor features;
};

void train(const char* configPath, int64_t stopAfter) {
  torch::manual_seed(0);
  const torch::Device device = mezzo::device();
  Regressor model;
  model->to(device);
  auto engine = mezzo::initialize(model, mezzo::Config(configPath).set("scheduler.params.total_num_steps", kUpdates));
  const int64_t batchSize = engine.micro_batch_size().value_or(16);
  Points points(kUpdatesPerEpoch * engine.gradient_accumulation_steps() * batchSize * mezzo::world_size());
  auto loader = mezzo::make_data_loader(points.map(torch::data::transforms::Stack<>()), batchSize);
  // This also restores the generator that shuffles the next epoch.
  if (mezzo::has_checkpoint("run")) engine.load_checkpoint("run");

  while (engine.global_steps() < stopAfter) {
    for (const auto& batch : *loader) {
      const auto loss = torch::mse_loss(engine(batch.data.to(device)), batch.target.to(device));
      engine.backward(loss);
      engine.step();
      const double meanLoss = mezzo::average(loss.item<double>());
      if (mezzo::rank() == 0) std::printf("loss %.9g\n", meanLoss);
    }
    engine.save_checkpoint("run");
  }
  engine.export_weights("run/model.safetensors");
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    std::fprintf(stderr, "usage: %s CONFIG [STOP_AFTER_UPDATES]\n", argv[0]);
    return 2;
  }
  try {
    train(argv[1], argc == 3 ? std::stol(argv[2]) : kUpdates);
  } catch (const mezzo::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
