// Models with nothing worth lowering, in plain fp32. The benchmark builds this file as it is, and converted.
// Usage: small MODEL STEPS_PER_TURN
// For each line on stdin it takes a turn, and prints the time of a step.
#include <torch/script.h>

#include <iostream>

#include "workloads.h"

template <class Step>
void takeTurns(int steps, Step step) {
  for (std::string line; std::getline(std::cin, line);) {
    torch::Tensor result;
    const double elapsed = millisecondsOf([&] {
      for (int i = 0; i < steps; ++i) result = step();
    });
    std::printf("step_ms %.6f loss %.6f\n", elapsed / steps, result.square().mean().sqrt().item<double>());
    std::fflush(stdout);
  }
}

void train(Workload& work, torch::optim::Optimizer& optimizer, int steps) {
  takeTurns(steps, [&] {
    optimizer.zero_grad();
    auto loss = torch::cross_entropy_loss(work.model->forward(work.inputs).flatten(0, -2), work.targets);
    loss.backward();
    optimizer.step();
    return loss;
  });
}

void trainWithSgd(Workload work, int steps) {
  work.model->to(kDevice);
  torch::optim::SGD optimizer(work.model->parameters(), 1e-3);
  train(work, optimizer, steps);
}

void trainWithAdam(Workload work, int steps) {
  work.model->to(kDevice);
  torch::optim::Adam optimizer(work.model->parameters(), 1e-5);
  train(work, optimizer, steps);
}

struct SmallGruImpl : nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return head(std::get<0>(gru(x))); }

  nn::GRU gru = register_module("gru", nn::GRU(8, 32));
  nn::Linear head = register_module("head", nn::Linear(32, kClasses));
};
TORCH_MODULE(SmallGru);

struct Decoder : nn::Module {
  static constexpr int64_t kLayers = 4, kWidth = 256, kHeads = kWidth / 64, kContext = 64, kTokens = 1024;

  Decoder() {
    for (int64_t i = 0; i < kLayers; ++i) blocks.push_back(register_module(std::to_string(i), Block(kWidth)));
  }

  torch::Tensor forward(const torch::Tensor& token, int64_t position) {
    auto x = tokens(token);
    for (int64_t i = 0; i < kLayers; ++i) {
      Block& block = blocks[i];
      const auto parts = block->qkv(block->norm1(x)).view({3, 1, kHeads, 1, 64});
      cache[i].narrow(3, position, 1).copy_(parts.slice(0, 1));
      const auto past = cache[i].narrow(3, 0, position + 1);
      x = x + block->out(at::scaled_dot_product_attention(parts[0], past[0], past[1]).reshape({1, kWidth}));
      x = x + block->down(torch::gelu(block->up(block->norm2(x))));
    }
    return head(x);
  }

  nn::Embedding tokens = register_module("tokens", nn::Embedding(kTokens, kWidth));
  nn::Linear head = register_module("head", nn::Linear(kWidth, kTokens));
  std::vector<Block> blocks;
  torch::Tensor cache = register_buffer("cache", torch::zeros({kLayers, 2, 1, kHeads, kContext, 64}));
};

void decode(int steps) {
  Decoder decoder;
  decoder.to(kDevice);
  const torch::NoGradGuard off;
  auto token = torch::zeros({1}, torch::TensorOptions(kDevice).dtype(torch::kLong));
  int64_t count = 0;
  takeTurns(steps, [&] {
    auto logits = decoder.forward(token, count++ % Decoder::kContext);
    token = logits.argmax(1);
    return logits;
  });
}

// The base of a fine-tuned model. Published weights usually fit bf16 exactly.
void decodeFrozen(int steps, bool fitsBf16) {
  nn::Sequential model;
  for (int i = 0; i < 24; ++i) model->push_back(nn::Linear(2048, 2048));
  model->to(kDevice);
  const torch::NoGradGuard off;
  for (auto& parameter : model->parameters()) {
    parameter.set_requires_grad(false);
    if (fitsBf16) parameter.view(torch::kInt).bitwise_and_(~0xFFFF);
  }
  // The prompt, whose products are large enough for 16 bits.
  model->forward(torch::randn({64, 2048}).to(kDevice));
  const auto x = torch::randn({1, 2048}).to(kDevice);
  takeTurns(steps, [&] { return model->forward(x); });
}

void inferWithScript(int steps) {
  constexpr int64_t kWidth = 256;
  torch::jit::Module script("Script");
  for (const char* name : {"first", "second", "third"}) {
    script.register_parameter(name, torch::randn({kWidth, kWidth}).to(kDevice) / 16, false);
  }
  script.define(R"(
    def forward(self, x):
        h = torch.linear(x, self.first).relu()
        h = h + torch.linear(h, self.second).relu()
        return torch.linear(h, self.third)
  )");
  const torch::NoGradGuard off;
  const auto x = torch::randn({1, kWidth}).to(kDevice);
  takeTurns(steps, [&] { return script.forward({x}).toTensor(); });
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string name = argv[1];
  const int steps = std::stoi(argv[2]);
  chooseDevice(0);
  torch::manual_seed(0);
  if (name == "sgd") trainWithSgd(onNoise(perceptron(3, 64), {32, 64}, 32), steps);
  if (name == "adam") trainWithAdam(onNoise(perceptron(3, 64), {32, 64}, 32), steps);
  if (name == "gru") trainWithAdam(onNoise(nn::Sequential(SmallGru()), {20, 16, 8}, 320), steps);
  if (name == "decode") decode(steps);
  if (name == "frozen" || name == "frozen_bf16") decodeFrozen(steps, name == "frozen_bf16");
  if (name == "script") inferWithScript(steps);
}
