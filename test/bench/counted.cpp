// Trains a workload in plain fp32, and counts the forward and backward pass of its last step. The benchmark converts
// a copy of this file with mezzo-tidy.
// Usage: counted STEPS WORKLOAD...

// The counter sees only the CPU's kernels.
#undef WITH_CUDA

#include "counter.h"
#include "workloads.h"

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  torch::manual_seed(0);
  Workload work = workloadOf({argv + 2, argv + argc});
  torch::optim::AdamW optimizer(work.model->parameters(), torch::optim::AdamWOptions(1e-4));

  // The earlier steps update the weights, or the last could reuse their 16-bit copies.
  for (int left = std::stoi(argv[1]); left > 0; --left) {
    optimizer.zero_grad();
    setCounting(left == 1);
    const auto loss = torch::cross_entropy_loss(work.model->forward(work.inputs).flatten(0, -2), work.targets);
    loss.backward();
    // Work that is still deferred belongs to this pass, and asking for a pointer runs it.
    loss.const_data_ptr();
    for (const auto& parameter : work.model->parameters()) parameter.grad().const_data_ptr();
    for (const auto& buffer : work.model->buffers()) buffer.const_data_ptr();
    setCounting(false);
    optimizer.step();
    if (left == 1) std::printf("loss %.4f\n", loss.item<double>());
  }
  printCounts();
}
