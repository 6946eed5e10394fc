// The most that the device is seen to do: the bandwidth of a copy, and the rate of a 16-bit matrix product.
// Usage: limits fp16|bf16
#include <torch/torch.h>

#include <cstring>
#include <thread>

#include "measure.h"

template <class Work>
double bestSeconds(Work work) {
  constexpr int kQueued = kDevice == torch::kCUDA ? 10 : 1;
  const auto sample = [&] {
    for (int i = 0; i < kQueued; ++i) work();
  };
  double best = millisecondsOf(sample);
  for (int i = 0; i < 5; ++i) best = std::min(best, millisecondsOf(sample));
  return best / kQueued / 1e3;
}

void memcpyOnAllThreads(const torch::Tensor& target, const torch::Tensor& source) {
  const auto targets = target.chunk(torch::get_num_threads()), sources = source.chunk(torch::get_num_threads());
  std::vector<std::thread> threads;
  threads.reserve(targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    threads.emplace_back([&, i] { std::memcpy(targets[i].data_ptr(), sources[i].data_ptr(), sources[i].nbytes()); });
  }
  for (auto& thread : threads) thread.join();
}

// Bytes read plus bytes written, between tensors far larger than any cache.
double copyBytesPerSecond() {
  const auto source = torch::ones({int64_t{1} << 27}, kDevice), target = torch::zeros_like(source);
  double seconds = bestSeconds([&] { target.copy_(source); });
  // memcpy can write past the cache, which LibTorch's copy does not.
  if (source.is_cpu()) seconds = std::min(seconds, bestSeconds([&] { memcpyOnAllThreads(target, source); }));
  return 2 * static_cast<double>(source.nbytes()) / seconds;
}

// The best of square products in three layouts, which grow until they are slow.
double productFlops(torch::Dtype type) {
  double best = 0, seconds = 0;
  for (int64_t side = 256; side <= 8192 && seconds < 0.02; side *= 2) {
    const auto a = torch::randn({side, side}, kDevice).to(type), b = torch::randn_like(a);
    auto product = torch::zeros_like(a);
    for (const auto& operands : {std::pair(a, b), std::pair(a, b.t()), std::pair(a.t(), b)}) {
      seconds = bestSeconds([&] { torch::mm_out(product, operands.first, operands.second); });
      best = std::max(best, 2 * std::pow(side, 3) / seconds);
    }
  }
  return best;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const auto type = std::string(argv[1]) == "fp16" ? torch::kHalf : torch::kBFloat16;
  std::printf("bytes_per_second %.6g flops %.6g\n", copyBytesPerSecond(), productFlops(type));
}
