// Updates with no plain step(). They change how all the backward calls of a program convert.
#include "cases.h"

// The loop subtracts the gradients itself, and fp16 overflows on the first steps.
namespace by_hand {
void run() {
  Mlp net;
  for (const Sample& s : samples()) {
    const auto loss = 4 * torch::mse_loss(net(s.x), s.y);
    net->zero_grad();
    loss.backward();
    torch::NoGradGuard noGrad;
    for (auto& parameter : net->parameters()) parameter.sub_(parameter.grad(), 0.15 / 4);
    report(loss, {{"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace by_hand

// The same through data(), with momentum that one infinity would spoil for good.
namespace through_data {
void run() {
  Mlp net;
  const auto parameters = net->parameters();
  std::vector<Tensor> velocities;
  velocities.reserve(parameters.size());
  for (const auto& parameter : parameters) velocities.push_back(torch::zeros_like(parameter));
  for (const Sample& s : samples()) {
    const auto loss = 4 * torch::mse_loss(net(s.x), s.y);
    loss.backward();
    for (size_t i = 0; i < parameters.size(); ++i) {
      velocities[i] = 0.5 * velocities[i] + parameters[i].grad();
      parameters[i].data() -= 0.025 * velocities[i];
      parameters[i].grad().zero_();
    }
    report(loss, {{"velocity", rawMagnitude(velocities[0])}});
  }
}
}  // namespace through_data

// There is no backward at all: autograd::grad supplies gradients too small for fp16.
namespace from_autograd_grad {
void run() {
  Mlp net;
  auto parameters = net->parameters();
  for (const Sample& s : samples()) {
    const auto loss = 1e-6 * torch::mse_loss(net(s.x), s.y);
    const auto gradients = torch::autograd::grad({loss}, parameters);
    torch::NoGradGuard noGrad;
    for (size_t i = 0; i < parameters.size(); ++i) parameters[i] -= 1.5e5 * gradients[i];
    report(loss, {{"grad", rawMagnitude(gradients[0])}});
  }
}
}  // namespace from_autograd_grad

// One backward serves a layer that has an optimizer and a layer that is updated by hand.
namespace partly_by_hand {
void run() {
  Mlp net;
  SGD optimizer(net->first->parameters(), 0.15 / 4);
  for (const Sample& s : samples()) {
    const auto loss = 4 * torch::mse_loss(net(s.x), s.y);
    net->zero_grad();
    loss.backward();
    optimizer.step();
    torch::NoGradGuard noGrad;
    for (auto& parameter : net->last->parameters()) parameter.add_(parameter.grad(), -0.15 / 4);
    report(loss, {{"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace partly_by_hand

// step() calls the closure that makes the gradients, and returns its loss.
namespace closure {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15 / 4);
  for (const Sample& s : samples()) {
    const Tensor loss = optimizer.step([&] {
      optimizer.zero_grad();
      auto cost = 4 * torch::mse_loss(net(s.x), s.y);
      cost.backward();
      return cost;
    });
    report(loss, {{"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace closure

// LBFGS calls its closure several times a step, and keeps a history of the gradients.
namespace lbfgs {
void run() {
  nn::Linear net(4, 2);
  const Sample s = samples(1)[0];
  torch::optim::LBFGS optimizer(net->parameters(),
                                torch::optim::LBFGSOptions(1).max_iter(4).line_search_fn("strong_wolfe"));
  const auto evaluate = [&] {
    optimizer.zero_grad();
    auto loss = 4 * torch::mse_loss(net(s.x), s.y);
    loss.backward();
    return loss;
  };
  for (int step = 0; step < 20; ++step) {
    const Tensor loss = optimizer.step(evaluate);
    report(loss, {{"weight", magnitude(net->weight)}});
  }
}
}  // namespace lbfgs

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "by_hand") by_hand::run();
  if (name == "through_data") through_data::run();
  if (name == "from_autograd_grad") from_autograd_grad::run();
  if (name == "partly_by_hand") partly_by_hand::run();
  if (name == "closure") closure::run();
  if (name == "lbfgs") lbfgs::run();
}
