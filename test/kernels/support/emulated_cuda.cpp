// Runs the CUDA kernels' own code on the host, one block and one thread at a time.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "common/row_sums.h"
#include "cuda/block.h"
#include "cuda/executor.h"
#include "support/variants.h"

namespace mezzo::kernels::test {
namespace {

/// As a double it is NaN, so a result that depends on unwritten memory cannot pass.
constexpr int kUnwritten = 0xff;

struct EmulatedWarp {
  static constexpr int kThreads = cuda::kWarpThreads;

  int warp;

  int index() const { return warp; }

  template <typename Phase>
  void each_thread(const Phase& phase) const {
    for (int i = 0; i < kThreads; ++i) phase(warp % 2 == 0 ? i : kThreads - 1 - i);
  }

  // In the order of the GPU's shuffles.
  template <typename Gather>
  auto merge_all(const Gather& gather) const {
    decltype(gather(0)) values[kThreads];
    each_thread([&](int thread) { values[thread] = gather(thread); });
    for (int half = kThreads / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) values[i] = merge(values[i], values[i + half]);
    }
    return values[0];
  }
};

struct EmulatedBlock {
  int64_t block;

  int64_t index() const { return block; }

  // Odd and even blocks run in opposite orders, since a GPU promises none.
  template <typename Phase>
  void each_thread(const Phase& phase) const {
    for (int i = 0; i < cuda::kBlockThreads; ++i) {
      phase(block % 2 == 0 ? i : cuda::kBlockThreads - 1 - i);
    }
  }

  template <typename Phase>
  void each_warp(const Phase& phase) const {
    for (int i = 0; i < cuda::kBlockWarps; ++i) {
      phase(EmulatedWarp{block % 2 == 0 ? i : cuda::kBlockWarps - 1 - i});
    }
  }

  template <typename Value>
  Value* shared() const {
    static Value values[cuda::kBlockThreads];
    std::memset(values, kUnwritten, sizeof(values));
    return values;
  }
};

struct EmulatedGpu {
  template <typename Kernel>
  const char* launch(const Kernel& kernel, int32_t blocks) const {
    if (blocks < 1) return "invalid configuration argument";
    for (int32_t block = blocks - 1; block >= 0; --block) kernel(EmulatedBlock{block});
    return nullptr;
  }
};

std::shared_ptr<void> allocate_scratch(size_t bytes) {
  std::shared_ptr<void> scratch = allocate_on_host(bytes);
  std::memset(scratch.get(), kUnwritten, bytes);
  return scratch;
}

}  // namespace

Variant emulated_cuda_variant() {
  return {"emulated_cuda", "", [](const ParallelFor&) {
            return cuda::make_backend_on(EmulatedGpu{}, allocate_scratch);
          }};
}

}  // namespace mezzo::kernels::test
