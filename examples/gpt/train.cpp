// A small GPT that learns to predict the next byte of a text file.
// Usage: gpt TEXT_FILE STEPS
#include <ATen/DeviceAccelerator.h>
#include <sys/resource.h>
#include <torch/torch.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <vector>

namespace nn = torch::nn;
constexpr int64_t kBytes = 256, kLayers = 3, kWidth = 256, kHeads = 4, kLength = 128, kBatch = 8;

struct BlockImpl : nn::Module {
  nn::LayerNorm norm1 = register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::LayerNorm norm2 = register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::Linear qkv = register_module("qkv", nn::Linear(kWidth, 3 * kWidth));
  nn::Linear out = register_module("out", nn::Linear(kWidth, kWidth));
  nn::Linear up = register_module("up", nn::Linear(kWidth, 4 * kWidth));
  nn::Linear down = register_module("down", nn::Linear(4 * kWidth, kWidth));

  torch::Tensor forward(torch::Tensor x) {
    const auto heads = qkv(norm1(x)).unflatten(2, {3, kHeads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const auto mixed = torch::scaled_dot_product_attention(heads[0], heads[1], heads[2], {}, 0, /*is_causal=*/true);
    x = x + out(mixed.transpose(1, 2).flatten(2));
    return x + down(torch::gelu(up(norm2(x))));
  }
};
TORCH_MODULE(Block);

struct GptImpl : nn::Module {
  nn::Embedding bytes = register_module("bytes", nn::Embedding(kBytes, kWidth));
  torch::Tensor places = register_parameter("places", torch::randn({kLength, kWidth}));
  nn::Sequential blocks = register_module("blocks", nn::Sequential());
  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::Linear head = register_module("head", nn::Linear(kWidth, kBytes));

  GptImpl() {
    for (int64_t i = 0; i < kLayers; ++i) blocks->push_back(Block());
  }

  torch::Tensor forward(const torch::Tensor& ids) { return head(norm(blocks->forward(bytes(ids) + places))); }
};
TORCH_MODULE(Gpt);

double peakMiB(torch::Device device) {
#if TORCH_VERSION_MINOR >= 9
  if (device.is_cuda()) return static_cast<double>(at::accelerator::getDeviceStats(0).allocated_bytes[0].peak) / 0x1p20;
#else
  if (device.is_cuda()) return NAN;  // This LibTorch tells only a program that links CUDA itself.
#endif
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 0x1p10;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s TEXT_FILE STEPS\n", argv[0]);
    return 2;
  }
  std::ifstream file(argv[1], std::ios::binary);
  std::vector<uint8_t> contents(std::istreambuf_iterator<char>(file), {});
  const auto size = static_cast<int64_t>(contents.size());
  if (size <= kLength) {
    std::fprintf(stderr, "%s must be readable and hold more than %d bytes\n", argv[1], static_cast<int>(kLength));
    return 1;
  }
  const auto text = torch::from_blob(contents.data(), {size}, torch::kByte);

  torch::manual_seed(0);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  Gpt model;
  model->to(device);
  torch::optim::AdamW optimizer(model->parameters(), 1e-3);

  for (int step = 1, steps = std::stoi(argv[2]); step <= steps; ++step) {
    const auto starts = torch::randint(size - kLength, {kBatch, 1});
    const auto window = text.index({starts + torch::arange(kLength + 1)}).to(device, torch::kLong);
    const auto began = std::chrono::steady_clock::now();

    optimizer.zero_grad();
    auto logits = model->forward(window.slice(1, 0, kLength));
    auto loss = torch::cross_entropy_loss(logits.flatten(0, 1), window.slice(1, 1).flatten());
    loss.backward();
    nn::utils::clip_grad_norm_(model->parameters(), 1.0);
    optimizer.step();

    const auto value = loss.item<double>();
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - began;
    std::printf("step %d loss %.6f ms %.2f peak_mib %.0f\n", step, value, elapsed.count(), peakMiB(device));
    std::fflush(stdout);
  }
}
