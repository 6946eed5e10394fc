// What a LibTorch user has without mezzo: fp32, TF32, or hand-written AMP.
// Usage: libtorch fp32|tf32|bf16|fp16 STEPS_PER_SAMPLE WORKLOAD...
// fp16 has a loss scale.
#include <ATen/autocast_mode.h>

#include "workloads.h"

bool oneDnnLacksBf16() {
  const auto op = c10::Dispatcher::singleton().findSchema({"mkldnn::_is_mkldnn_bf16_supported", ""});
  if (!op) return false;
  torch::jit::Stack stack;
  op->callBoxed(stack);
  return !stack.front().toBool();
}

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  const std::string mode = argv[1];
  const bool scaled = mode == "fp16", amp = scaled || mode == "bf16";
  at::autocast::set_autocast_dtype(kDevice, scaled ? torch::kHalf : torch::kBFloat16);
  at::globalContext().setAllowTF32CuBLAS(mode == "tf32");
  // Autocast would give oneDNN a bf16 LSTM even on a CPU where it has none, and that throws.
  if (amp && oneDnnLacksBf16()) at::globalContext().setUserEnabledMkldnn(false);
  chooseDevice(0);
  const double idle = peakGiB();

  torch::manual_seed(0);
  Workload work = workloadOf({argv + 3, argv + argc});
  work.model->to(kDevice);
  const auto parameters = work.model->parameters();
  torch::optim::AdamW optimizer(parameters, torch::optim::AdamWOptions(1e-4));
  const auto onDevice = torch::TensorOptions(kDevice);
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
  const auto step = [&] {
    optimizer.zero_grad();
    at::autocast::set_autocast_enabled(kDevice, amp);
    loss = torch::cross_entropy_loss(work.model->forward(work.inputs).flatten(0, -2), work.targets);
    at::autocast::set_autocast_enabled(kDevice, false);
    at::autocast::clear_cache();
    (scaled ? loss * scale[0] : loss).backward();
    update(1.0);
  };
  const Timing timing = timeSteps(step, std::stoi(argv[2]));
  const double peak = peakGiB();
  const auto lastLoss = loss.item<double>();
  traceIfAsked(step);
  report(timing, updateMilliseconds(update), idle, peak, lastLoss);
}
