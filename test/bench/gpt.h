// The benchmark's GPT and its clock. With -DWITH_CUDA they run on the GPU.
#pragma once

#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#ifdef WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
constexpr auto kDevice = torch::kCUDA;
inline void synchronize() { torch::cuda::synchronize(); }
inline void chooseDevice(int localRank) {
  at::globalContext().lazyInitDevice(kDevice);
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(localRank % c10::cuda::device_count()));
}
inline double peakGiB() {
  return c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device()).allocated_bytes[0].peak / 0x1p30;
}
#else
#include <sys/resource.h>
constexpr auto kDevice = torch::kCPU;
inline void synchronize() {}
inline void chooseDevice(int /*localRank*/) {}
inline double peakGiB() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 0x1p20;
}
#endif

namespace nn = torch::nn;
constexpr int64_t kVocabulary = 50304;

struct BlockImpl : nn::Module {
  explicit BlockImpl(int64_t d)
      : norm1(register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({d})))),
        norm2(register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({d})))),
        qkv(register_module("qkv", nn::Linear(d, 3 * d))),
        out(register_module("out", nn::Linear(d, d))),
        up(register_module("up", nn::Linear(d, 4 * d))),
        down(register_module("down", nn::Linear(4 * d, d))) {}

  torch::Tensor forward(torch::Tensor x) {
    const auto b = x.size(0), t = x.size(1), d = x.size(2);
    auto parts = qkv(norm1(x)).split(d, 2);
    for (auto& part : parts) part = part.view({b, t, d / 64, 64}).transpose(1, 2);
    auto y = at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0.0, true);
    x = x + out(y.transpose(1, 2).reshape({b, t, d}));
    return x + down(torch::gelu(up(norm2(x))));
  }

  nn::LayerNorm norm1, norm2;
  nn::Linear qkv, out, up, down;
};
TORCH_MODULE(Block);

struct GptImpl : nn::Module {
  GptImpl(int64_t layers, int64_t d)
      : tokens(register_module("tokens", nn::Embedding(kVocabulary, d))),
        positions(register_module("positions", nn::Embedding(1024, d))),
        blocks(register_module("blocks", nn::Sequential())),
        norm(register_module("norm", nn::LayerNorm(nn::LayerNormOptions({d})))) {
    for (int64_t i = 0; i < layers; ++i) blocks->push_back(Block(d));
    nn::init::normal_(tokens->weight, 0, 0.02);
    nn::init::normal_(positions->weight, 0, 0.02);
  }

  torch::Tensor forward(const torch::Tensor& ids) {
    auto x = tokens(ids) + positions(torch::arange(ids.size(1), ids.options()));
    return torch::linear(norm(blocks->forward(x)), tokens->weight);
  }

  nn::Embedding tokens, positions;
  nn::Sequential blocks;
  nn::LayerNorm norm;
};
TORCH_MODULE(Gpt);

template <class Work>
double medianMilliseconds(Work work) {
  constexpr int kSteps = kDevice == torch::kCUDA ? 10 : 1;
  std::vector<double> times;
  for (int round = 0; round < 6; ++round) {
    synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kSteps; ++i) work();
    synchronize();
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    if (round > 0) times.push_back(elapsed.count() / kSteps);
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

// Times `update(limit)` on the last step's gradients. The limit shrinks, or there would be nothing left to clip.
template <class Update>
double updateMilliseconds(Update update) {
  double limit = 0.01;
  return medianMilliseconds([&] { update(limit *= 0.9); });
}

inline void report(double step, double update, double peak, const torch::Tensor& loss) {
  std::printf("step_ms %.3f update_ms %.3f peak_gib %.3f loss %.4f\n", step, update, peak, loss.item<double>());
}
