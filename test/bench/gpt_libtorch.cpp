// What a LibTorch user has without mezzo: fp32, TF32, or hand-written AMP.
// Usage: gpt_libtorch fp32|tf32|amp LAYERS WIDTH BATCH LENGTH
// On the GPU amp is fp16 with a loss scale. On the CPU it is bf16.
#include <ATen/autocast_mode.h>

#include "gpt.h"

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const std::string mode = argv[1];
  const bool amp = mode == "amp", scaled = amp && kDevice == torch::kCUDA;
  at::globalContext().setAllowTF32CuBLAS(mode == "tf32");
  torch::manual_seed(0);
  Gpt model(std::stol(argv[2]), std::stol(argv[3]));
  model->to(kDevice);
  const auto parameters = model->parameters();
  torch::optim::AdamW optimizer(parameters, torch::optim::AdamWOptions(1e-4));
  const auto onDevice = torch::TensorOptions(kDevice);
  const auto ids = torch::randint(kVocabulary, {std::stol(argv[4]), std::stol(argv[5])}, onDevice.dtype(torch::kLong));
  const auto targets = ids.roll(1, 1).flatten();
  const auto scale = torch::full({1}, 1024.0, onDevice);

  torch::Tensor loss;
  const auto update = [&](double limit) {
    if (scaled) {
      std::vector<torch::Tensor> gradients;
      gradients.reserve(parameters.size());
      for (const auto& parameter : parameters) gradients.push_back(parameter.grad());
      auto overflow = torch::zeros({1}, onDevice);
      at::_amp_foreach_non_finite_check_and_unscale_(gradients, overflow, scale.reciprocal());
      if (overflow.item<float>() != 0) return;
    }
    nn::utils::clip_grad_norm_(parameters, limit);
    optimizer.step();
  };
  const double step = medianMilliseconds([&] {
    optimizer.zero_grad();
    at::autocast::set_autocast_enabled(kDevice, amp);
    loss = torch::cross_entropy_loss(model(ids).flatten(0, 1), targets);
    at::autocast::set_autocast_enabled(kDevice, false);
    at::autocast::clear_cache();
    (scaled ? loss * scale[0] : loss).backward();
    update(1.0);
  });
  const double peak = peakGiB();
  report(step, updateMilliseconds(update), peak, loss);
}
