// Faults that raise no error. With a second argument, each has the cure that the audit names.
#include <mezzo/mezzo.h>
#include <torch/torch.h>

#include <string>

namespace {

using torch::nn::Linear;

bool is_cured = false;

template <class Body>
torch::Tensor cured(Body body) {
  return is_cured ? mezzo::fp32(body) : body();
}

struct Net : torch::nn::Module {
  Linear add(const std::string& name, int64_t from, int64_t to) { return register_module(name, Linear(from, to)); }
};

template <class Loss>
void train(Net& net, Loss loss) {
  torch::optim::SGD optimizer(net.parameters(), 0.01);
  mezzo::attach(net);
  while (true) {
    optimizer.zero_grad();
    mezzo::backward(loss());
    mezzo::step(optimizer);
  }
}

// The second loss weighs so little that no loss scale serves both.
void underflow() {
  Net net;
  Linear trunk = net.add("trunk", 8, 16), head = net.add("head", 16, 4);
  Linear faint = net.add("faint", 16, 4);
  train(net, [&] {
    const auto x = torch::randn({64, 8});
    const auto [main, side] = mezzo::autocast([&] {  // region: underflow
      const auto h = torch::gelu(trunk(x));
      return std::pair(head(h), cured([&] { return faint(h); }));
    });
    return torch::mse_loss(main, x.slice(1, 4)) + 1e-13 * torch::mse_loss(side, x.slice(1, 0, 4));
  });
}

// The norm would make up for the size, if fp16 could hold it.
void overflow() {
  Net net;
  Linear first = net.add("first", 8, 16), loud = net.add("loud", 16, 16);
  Linear head = net.add("head", 16, 4);
  loud->weight.data().mul_(1e3);
  train(net, [&] {
    const auto x = torch::randn({64, 8});
    const auto prediction = mezzo::autocast([&] {  // region: overflow
      const auto h = torch::gelu(first(x * 500));
      return head(cured([&] { return torch::layer_norm(loud(h), {16}); }));
    });
    return torch::mse_loss(prediction, x.slice(1, 4));
  });
}

// bf16 holds whole numbers only up to 256, and a sine turns the rounding into noise.
void positions() {
  Net net;
  Linear words = net.add("words", 8, 16), head = net.add("head", 16, 4);
  const auto rates = torch::logspace(0, -2, 16).unsqueeze(0);
  const auto places = torch::arange(0, 2048, 7, torch::kFloat).unsqueeze(1);
  train(net, [&] {
    const auto x = torch::randn({places.size(0), 8});
    const auto prediction = mezzo::autocast([&] {  // region: positions
      const auto waves = cured([&] { return places.matmul(rates).sin(); });
      return head(torch::dropout(words(x) + waves, 0.1, true));
    });
    return torch::mse_loss(prediction, x.slice(1, 4));
  });
}

// What looks like a fault and is none: masks, a mean of zero, and a bias that a norm cancels.
void innocent() {
  Net net;
  Linear embed = net.add("embed", 8, 16), head = net.add("<b>head</b>&\"'\x1b[2J\xff", 16, 4);
  torch::nn::BatchNorm1d norm = net.register_module("norm", torch::nn::BatchNorm1d(16));
  const auto mask = torch::full({32, 32}, -1e9).triu(1);
  train(net, [&] {
    const auto x = torch::randn({32, 8});
    const auto prediction = mezzo::autocast([&] {
      auto h = norm(embed(x));
      h = torch::gelu(h - h.mean(0));
      auto scores = h.matmul(h.t()) / 4;
      scores += mask;
      return head(scores.softmax(1).matmul(h));
    });
    return torch::mse_loss(prediction, x.slice(1, 4));
  });
}

}  // namespace

int main(int argc, char** argv) {
  is_cured = argc > 2;
  const std::string name = argv[1];
  if (name == "underflow") underflow();
  if (name == "overflow") overflow();
  if (name == "positions") positions();
  if (name == "innocent") innocent();
  return 1;
}
