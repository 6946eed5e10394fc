// Counts a workload's forward and backward pass under LibTorch's own bf16 autocast, whose passes are all alike.
// Usage: counted_autocast WORKLOAD...

// The counter sees only the CPU's kernels.
#undef WITH_CUDA

#include <ATen/autocast_mode.h>

#include "counter.h"
#include "workloads.h"

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  torch::manual_seed(0);
  Workload work = workloadOf({argv + 1, argv + argc});
  at::autocast::set_autocast_dtype(kDevice, torch::kBFloat16);

  setCounting(true);
  at::autocast::set_autocast_enabled(kDevice, true);
  const auto loss = torch::cross_entropy_loss(work.model->forward(work.inputs).flatten(0, -2), work.targets);
  at::autocast::set_autocast_enabled(kDevice, false);
  at::autocast::clear_cache();
  loss.backward();
  setCounting(false);
  std::printf("loss %.4f\n", loss.item<double>());
  printCounts();
}
