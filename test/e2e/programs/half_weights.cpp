// A program that halves its own weights, and then does all that 16-bit weights make hard.
// Usage: half_weights [save FILE | load FILE]
#include <torch/torch.h>

#include <cstdio>
#include <string>

struct NetImpl : torch::nn::Module {
  torch::nn::Linear first = register_module("first", torch::nn::Linear(4, 8));
  torch::nn::Linear last = register_module("last", torch::nn::Linear(8, 2));
  // Only the penalty moves this, by 1e-4 a step. In 16 bits it would stay at 1.
  torch::Tensor idle = register_parameter("idle", torch::ones({1}));
  // No 16-bit type can tell these numbers apart.
  torch::Tensor order = register_buffer("order", torch::arange(8192, 8196).flip(0));

  torch::Tensor forward(const torch::Tensor& x) { return last(first(x.index_select(1, order - 8192)).tanh()); }
};
TORCH_MODULE(Net);

void printWeights(Net& net) {
  std::printf("decayed %.9g ", 1 - net->idle.item<double>());
  std::printf("largest %.9g ", net->last->weight.abs().max().item<double>());
  std::printf("typical %.9g ", net->first->weight.abs().mean().item<double>());
  std::printf("odd %d\n", static_cast<int>(net->order.data_ptr<int64_t>()[0] % 2));
}

int main(int argc, char** argv) {
  torch::manual_seed(0);
  const std::string command = argc == 3 ? argv[1] : "";
  Net net;
#ifdef HALF_WEIGHTS
  net->to(torch::kHalf);
#endif
  if (command == "load") {
    torch::load(net, argv[2]);
    printWeights(net);
    return 0;
  }

  torch::optim::SGD optimizer(net->parameters(), 0.1);
  const auto start = net->last->weight.detach().clone();
  auto average = start.clone();
  for (int step = 0; step < 120; ++step) {
    const auto x = torch::randn({32, 4});
    const auto y = x.slice(1, 0, 2) + 0.3 * torch::randn({32, 2});
    auto loss = torch::mse_loss(net->forward(x), y);
    for (const auto& parameter : net->parameters()) loss = loss + 5e-4 * parameter.square().sum();
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();

    torch::NoGradGuard noGrad;
    net->last->weight.clamp_(-0.375, 0.375);
    average.mul_(0.9999).add_(net->last->weight, 0.0001);
    std::printf("loss %.9g averaged %.9g ", loss.item<double>(), (average - start).abs().mean().item<double>());
    printWeights(net);
  }
  if (command == "save") torch::save(net, argv[2]);
}
