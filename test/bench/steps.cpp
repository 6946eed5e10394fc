// Times each step of a workload's training in plain fp32. The benchmark builds this file as it is, and converted.
// Usage: steps STEPS WORKLOAD...
#include "workloads.h"

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  chooseDevice(0);
  torch::manual_seed(0);
  Workload work = workloadOf({argv + 2, argv + argc});
  work.model->to(kDevice);
  torch::optim::AdamW optimizer(work.model->parameters(), torch::optim::AdamWOptions(1e-4));

  for (int step = std::stoi(argv[1]); step > 0; --step) {
    torch::Tensor loss;
    const double elapsed = millisecondsOf([&] {
      optimizer.zero_grad();
      loss = torch::cross_entropy_loss(work.model->forward(work.inputs).flatten(0, -2), work.targets);
      loss.backward();
      optimizer.step();
    });
    std::printf("step_ms %.4f peak_gib %.5f loss %.4f\n", elapsed, peakGiB(), loss.item<double>());
  }
}
