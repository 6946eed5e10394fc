// RUN: %convert
#include "net.h"

struct Model : nn::Module {
  Net net;
  nn::CrossEntropyLoss criterion;

  Tensor function(Tensor x, Tensor y) {
    auto logits = net(x) * 2;
    return nn::functional::cross_entropy(logits, y);
    // WARN: :[[@LINE-1]]:12: warning: this loss is computed in a 16-bit region; wrap it in 'mezzo::fp32' [mezzo-loss-precision]
    // FIX: auto logits = net(x) * 2;
    // FIX-NEXT: return mezzo::fp32([&] { return nn::functional::cross_entropy(logits, y); });
  }

  Tensor module(Tensor x, Tensor y) {
    return criterion(net(x), y);
    // WARN: :[[@LINE-1]]:12: warning: this loss
    // WARN: :[[@LINE-2]]:22: warning: this part of the model is inside an fp32 island
    // FIX: return mezzo::fp32([&] { return criterion(mezzo::autocast([&] { return net(x); }), y); });
  }

  std::tuple<Tensor, Tensor> by_hand(Tensor x) {
    auto centred = net(x - (x * 2).mean());
    // FIX: auto centred = net(x - (x * 2).mean());
    auto shown = centred * 3;
    // FIX-NEXT: auto shown = centred * 3;
    auto gap = shown - net(x).detach();
    // WARN: :[[@LINE-1]]:16: warning: this term of a loss
    // WARN: :[[@LINE-2]]:24: warning: this part of the model
    // FIX-NEXT: auto gap = mezzo::fp32([&] { return shown - mezzo::autocast([&] { return net(x); }).detach(); });
    return {shown, (gap * gap).mean() + 0.1 * shown.abs().sum()};
    // WARN: :[[@LINE-1]]:20: warning: this loss
    // FIX-NEXT: return {shown, mezzo::fp32([&] { return (gap * gap).mean() + 0.1 * shown.abs().sum(); })};
  }

  float metric(Tensor x) { return (net(x) - x).mean().item<float>(); }
  // FIX: float metric(Tensor x) { return (net(x) - x).mean().item<float>(); }
};

void train(Model& model, optim::Optimizer& optimizer, Tensor x, Tensor y) {
  auto total = model.function(x, y) + model.module(x, y) + std::get<1>(model.by_hand(x));
  // WARN-COUNT-3: :[[@LINE-1]]:{{.*}} warning: {{.*}} [mezzo-autocast-forward]
  model.metric(x);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} [mezzo-autocast-forward]
  total = total + torch::mse_loss(total, y) + (total - y).pow(2).mean();
  // FIX: total = total + torch::mse_loss(total, y) + (total - y).pow(2).mean();
  total.backward(), optimizer.step();
  // WARN-COUNT-2: :[[@LINE-1]]:{{.*}} warning: {{.*}} [mezzo-scale-backward]
}
