// Models and backward passes on other threads. Two shares add up alike in either order, so the
// output is repeatable.
#include <future>
#include <thread>

#include "cases.h"

// Workers run the model on the halves of a batch.
namespace forward_on_workers {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto halves = s.x.chunk(2);
    std::vector<Tensor> outputs(2);
    std::vector<std::thread> workers(2);
    for (int i = 0; i < 2; ++i) workers[i] = std::thread([&, i] { outputs[i] = net->forward(halves[i]); });
    for (auto& worker : workers) worker.join();
    descend(optimizer, torch::mse_loss(torch::cat(outputs), s.y), {{"output", rawMagnitude(outputs[0])}});
  }
}
}  // namespace forward_on_workers

// The model itself sends one of its branches to another thread.
namespace workers_in_forward {
struct Net : nn::Module {
  nn::Linear stem = register_module("stem", nn::Linear(4, 4));
  Mlp left = register_module("left", Mlp()), right = register_module("right", Mlp());

  Tensor forward(const Tensor& x) {
    const auto h = stem(x);
    auto pending = std::async(std::launch::async, [&] { return left(h); });
    const auto own = right(h);
    return own + pending.get();
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) descend(optimizer, torch::mse_loss(net.forward(s.x), s.y));
}
}  // namespace workers_in_forward

// Two threads add to the same gradients at once, before one step.
namespace backward_on_workers {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.08);
  for (const Sample& s : samples()) {
    const auto xs = s.x.chunk(2), ys = s.y.chunk(2);
    const auto share = [&](int i) {
      const auto loss = torch::mse_loss(net(xs[i]), ys[i]);
      loss.backward();
      return loss.detach();
    };
    optimizer.zero_grad();
    auto one = std::async(std::launch::async, share, 0), other = std::async(std::launch::async, share, 1);
    const auto loss = one.get() + other.get();
    optimizer.step();
    report(loss, {{"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace backward_on_workers

// A thread only fills the next input, through a float pointer.
namespace data_thread {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto input = torch::empty({32, 4});
    std::thread loader([&] { std::copy_n(s.x.data_ptr<float>(), s.x.numel(), input.data_ptr<float>()); });
    loader.join();
    descend(optimizer, torch::mse_loss(net(input), s.y));
  }
}
}  // namespace data_thread

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "forward_on_workers") forward_on_workers::run();
  if (name == "workers_in_forward") workers_in_forward::run();
  if (name == "backward_on_workers") backward_on_workers::run();
  if (name == "data_thread") data_thread::run();
}
