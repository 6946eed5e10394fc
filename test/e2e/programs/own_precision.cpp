// A trainer with the usual workaround: LibTorch's autocast in a guard, and a loss scaler of its own.
// With the argument "plain" it uses neither.
#include <ATen/autocast_mode.h>

#include "cases.h"

struct Autocast {
  explicit Autocast(bool enabled) : before(at::autocast::is_autocast_enabled(torch::kCPU)) {
    at::autocast::set_autocast_dtype(torch::kCPU, torch::kBFloat16);
    at::autocast::set_autocast_enabled(torch::kCPU, enabled);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    at::autocast::set_autocast_enabled(torch::kCPU, before);
    at::autocast::clear_cache();
  }

  bool before;
};

struct Scaler {
  double scale;

  Tensor scaled(const Tensor& loss) const { return loss * scale; }

  void step(SGD& optimizer) {
    bool isFinite = true;
    for (Tensor& parameter : optimizer.param_groups()[0].params()) {
      parameter.grad().div_(scale);
      isFinite = isFinite && parameter.grad().isfinite().all().item<bool>();
    }
    if (isFinite) {
      optimizer.step();
    } else {
      scale /= 2;
    }
  }
};

struct Net : TwoLayers {
  Tensor forward(const Tensor& x) {
    const Tensor hidden = first(x).tanh() * torch::ones({1});  // fp32 under any autocast
    const Autocast off(false);
    return last(hidden);
  }
};

int main(int argc, char** argv) {
  const bool isMixed = chosenCase(argc, argv) != "plain";
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  Scaler scaler{isMixed ? 60000.0 : 1.0};
  for (const Sample& s : samples()) {
    Tensor loss;
    {
      const Autocast on(isMixed);
      loss = torch::mse_loss(net.forward(s.x), s.y);
    }
    optimizer.zero_grad();
    scaler.scaled(loss).backward();
    scaler.step(optimizer);
    report(loss, {{"grad", gradientNorm(net.parameters())}});
  }
}
