// Adam and AdamW under DeepSpeed's `"bias_correction": false`. Their options, state and files are
// LibTorch's own.
#pragma once

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>

namespace mezzo::detail::optim {

class UncorrectedAdam final : public torch::optim::Adam {
 public:
  using Adam::Adam;
  at::Tensor step(LossClosure closure = nullptr) override;
};

class UncorrectedAdamW final : public torch::optim::AdamW {
 public:
  using AdamW::AdamW;
  at::Tensor step(LossClosure closure = nullptr) override;
};

}  // namespace mezzo::detail::optim
