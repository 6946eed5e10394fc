// Models whose ops and tensors are known, for the profile. The tests find lines by their `at:`.
#include <mezzo/mezzo.h>
#include <torch/torch.h>

#include <functional>
#include <map>
#include <string>
#include <thread>

namespace {

using torch::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using torch::nn::Linear;

constexpr int64_t kBatch = 512, kWidth = 64, kHidden = 256;

struct Triple : torch::autograd::Function<Triple> {
  static Tensor forward(AutogradContext* /*context*/, const Tensor& x) {
    return x.mul(3);  // at: custom
  }
  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    return {gradients[0].mul(3)};
  }
};

struct Net : torch::nn::Module {
  Net() {
    up = register_module("up", Linear(kWidth, kHidden));      // at: make up
    down = register_module("down", Linear(kHidden, kWidth));  // at: make down
  }

  Tensor forward(const Tensor& x) {
    Tensor hidden = up->forward(x);  // at: up
    hidden = torch::sin(hidden);     // at: sin
    hidden = torch::tanh(hidden);    // at: tanh
    return down->forward(hidden);    // at: down
  }

  Linear up = nullptr, down = nullptr;
};

Tensor in_region(Net& net, const Tensor& x) {
  return mezzo::autocast([&] { return net.forward(x); });  // at: region
}

void train(const std::function<Tensor(Net&, const Tensor&)>& predict) {
  Net net;
  mezzo::attach(net);
  torch::optim::Adam optimizer(net.parameters(), 1e-3);
  const Tensor data = torch::randn({4, kBatch, kWidth});  // at: data
  for (int step = 0;; ++step) {
    optimizer.zero_grad();
    const Tensor x = data[step % 4].clone();                  // at: batch
    const Tensor loss = torch::mse_loss(predict(net, x), x);  // at: loss
    mezzo::backward(loss);                                    // at: backward
    mezzo::step(optimizer);                                   // at: step
  }
}

/// The peak is at a known moment, and has a tensor that another thread makes and frees.
Tensor with_spike(Net& net, const Tensor& x) {
  const Tensor kept = torch::zeros({1000}, torch::kByte);  // at: kept
  std::thread([] {
    const Tensor spike = torch::empty({50'000'000}, torch::kByte);  // at: spike
  }).join();
  return in_region(net, x);
}

Tensor with_one_spike(Net& net, const Tensor& x) {
  static int step = 0;
  return ++step == 4 ? with_spike(net, x) : in_region(net, x);
}

Tensor on_other_thread(Net& net, const Tensor& x) {
  Tensor result;
  std::thread([&] { result = in_region(net, x); }).join();
  return result;
}

Tensor with_custom_function(Net& net, const Tensor& x) {
  return mezzo::autocast([&] { return Triple::apply(net.forward(x)); });
}

Tensor recomputed(Net& net, const Tensor& x) {
  return mezzo::autocast([&] { return mezzo::checkpoint([&net](const Tensor& in) { return net.forward(in); }, x); });
}

void infer(int calls) {
  Net net;
  mezzo::attach(net);
  const c10::InferenceMode inference;
  for (int call = 0; call < calls; ++call) in_region(net, torch::randn({kBatch, kWidth})).sum();
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::map<std::string, std::function<void()>> cases{
      {"plain", [] { train(in_region); }},        {"spike", [] { train(with_spike); }},
      {"thread", [] { train(on_other_thread); }}, {"custom", [] { train(with_custom_function); }},
      {"recomputed", [] { train(recomputed); }},  {"infers", [] { infer(6); }},
      {"infers_once", [] { infer(1); }},          {"one_spike", [] { train(with_one_spike); }},
  };
  cases.at(arguments[1])();
}
