// RUN: %shares
// RUN: cp %s %t.cpp && %tidy --checks=mezzo-data-parallel %t.cpp -- %flags -DCOMPARES | FileCheck %s --check-prefix=COMPARES
// RUN: %tidy --checks=mezzo-data-parallel %t.cpp -- %flags -DSECOND_GPU | FileCheck %s --check-prefix=SEVERAL --implicit-check-not="of its own"
#include <mezzo/ranks.h>

#include "net.h"

// WARN-COUNT-12: warning: each rank needs a GPU of its own; call 'mezzo::device' [mezzo-data-parallel]
// COMPARES-COUNT-9: of its own
// COMPARES-NOT: of its own
// SEVERAL: warning: every rank would use this GPU: the program spreads its work over several; choose them by mezzo::local_rank()

struct Options {
  torch::Device fallback = torch::kCPU;
  // FIX: torch::Device fallback = torch::kCPU;
  torch::Device device{torch::kCUDA, 0};
  // FIX-NEXT: torch::Device device{mezzo::device(torch::Device(torch::kCUDA, 0))};
};

void devices(bool hasGpu, int index, const std::string& name, Tensor x) {
  torch::Device chosen(hasGpu ? torch::kCUDA : torch::kCPU);
  // FIX: torch::Device chosen(mezzo::device(hasGpu ? torch::kCUDA : torch::kCPU));
  const torch::Device copied = hasGpu ? torch::kCUDA : torch::kCPU;
  // FIX-NEXT: copied = mezzo::device(hasGpu ? torch::kCUDA : torch::kCPU);
  chosen = torch::Device(torch::kCUDA);
  // FIX-NEXT: chosen = mezzo::device(torch::Device(torch::kCUDA));
  torch::Device numbered(torch::kCUDA, index), spelled("cuda:0"), given(name);
  // FIX-NEXT: numbered(mezzo::device(torch::Device(torch::kCUDA, index))), spelled(mezzo::device(torch::Device("cuda:0"))), given(mezzo::device(torch::Device(name)));
  x = x.to(torch::Device(torch::kCUDA, 0));
  // FIX-NEXT: x = x.to(mezzo::device(torch::Device(torch::kCUDA, 0)));
  x = x.to("cuda:0");
  // FIX-NEXT: x = x.to(mezzo::device(torch::Device("cuda:0")));
  x = x.to({torch::kCUDA, 0}, torch::kFloat);
  // FIX-NEXT: x = x.to(mezzo::device({torch::kCUDA, 0}), torch::kFloat);
  x = torch::ones(2, torch::device({torch::kCUDA, 0}));
  // FIX-NEXT: x = torch::ones(2, torch::device(mezzo::device({torch::kCUDA, 0})));
  x = torch::ones(2, torch::TensorOptions().device(torch::kCUDA, 0));
  // FIX-NEXT: .device(mezzo::device(torch::Device(torch::kCUDA, 0))));
  x = x.to(torch::kCUDA).to(chosen).to(torch::Device("cpu")).to(mezzo::device());
  // FIX-NEXT: x = x.to(torch::kCUDA).to(chosen).to(torch::Device("cpu")).to(mezzo::device());
#ifdef COMPARES
  std::cout << (chosen == torch::kCUDA);
#endif
#ifdef SECOND_GPU
  x = x.to("cuda:1");
#endif
}

int main() {
  const Options options;
  Net net;
  optim::Adam optimizer(net->parameters());
  // A program that asks for its rank chooses its own batches.
  torch::manual_seed(mezzo::rank());
  net(torch::randn({2, 2})).sum().backward();
  optimizer.step();
}
