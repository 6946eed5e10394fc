// A model beside the fp32 original that it must follow.
#pragma once

#include "fixture.h"

namespace mezzo::test {

inline Tensor flat(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> parts;
  parts.reserve(tensors.size());
  for (const Tensor& tensor : tensors) parts.push_back(tensor.detach().flatten());
  return torch::cat(parts);
}

inline Tensor masters_of(const nn::Module& model) { return flat(weights(model.parameters())); }

class Twins : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped()) return;
    original = make();
    model = make();
    start = masters_of(*original);
    x = randn({16, 4});
    y = x.sum(1, /*keepdim=*/true).sin();
  }

  /// Always with the same weights.
  static nn::Sequential make() {
    torch::manual_seed(1);
    return on_device(nn::Sequential(nn::Linear(4, 6), nn::Tanh(), nn::Linear(6, 1)));
  }

  Tensor original_loss() { return torch::mse_loss(original->forward(x), y); }
  Tensor loss_in_region() {
    return torch::mse_loss(autocast([&] { return model->forward(x); }), y);
  }
  Tensor loss_with_casts() { return torch::mse_loss(upcast(model->forward(lower(x))), y); }

  /// Compares how far the weights have moved, which a wrong scale cannot pass.
  testing::AssertionResult moved_alike(double limit) {
    return near(masters_of(*model) - start, masters_of(*original) - start, limit);
  }

  nn::Sequential original{nullptr}, model{nullptr};
  Tensor start, x, y;
};

}  // namespace mezzo::test
