// A TorchScript module that is served in 16 bits must return the type that its caller reads.
// RUN: %convert
#include <torch/script.h>

#include "net.h"

at::Half serve_half(torch::jit::Module half, Tensor x, bool is_on_gpu) {
  if (is_on_gpu) x = x.to(torch::kHalf);
  std::vector<torch::jit::IValue> inputs;
  inputs.push_back(x.unsqueeze(0));
  return *half.forward(inputs).toTensor().data_ptr<at::Half>();
  // WARN: :[[@LINE-1]]:11: warning: this call of 'jit::Module' stays in fp32
  // WARN-NEXT: note: this TorchScript module may be given 16-bit tensors
  // FIX: {{^}}  return *half.forward(inputs)
}

Tensor serve_float(torch::jit::Module full, Tensor y) {
  return full.forward({y}).toTensor();
  // WARN: :[[@LINE-1]]:10: warning: this call of 'jit::Module' can run in 16 bits
  // FIX: return mezzo::autocast([&] { return full.forward({y}); })
}
