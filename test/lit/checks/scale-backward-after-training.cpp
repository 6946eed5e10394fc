// A backward that no step can follow has to catch its own overflow.
// RUN: %convert
#include "net.h"

void learn(Net net, Tensor x) { net(x).sum().backward(); }
// WARN-COUNT-2: :[[@LINE-1]]:33: warning:
// FIX: { mezzo::backward(mezzo::autocast([&] { return net(x); }).sum()); }

void inspect(Net net, Tensor x) { net(x).sum().backward(); }
// WARN-COUNT-2: :[[@LINE-1]]:35: warning:
// FIX: { mezzo::checked_backward(mezzo::autocast([&] { return net(x); }).sum()); }

struct Holder {
  explicit Holder(Net given) : optimizer(given->parameters()), net(std::move(given)) {}
  // WARN: :[[@LINE-1]]:42: warning: mezzo must know this model
  // FIX: { mezzo::attach(this->net); }
  optim::Adam optimizer;
  Net net;
};

int main() {
  Holder holder{Net()};
  optim::StepLR schedule(holder.optimizer, 1);
  for (int i = 0; i < 9; ++i) {
    holder.optimizer.step();
    // WARN: :[[@LINE-1]]:5: warning: a step must be skipped
    learn(holder.net, torch::ones({2}));
    holder.net->fc->bias.mutable_grad().nan_to_num_();
    // WARN: :[[@LINE-1]]:5: warning: mezzo::step skips a step whose gradients were not finite
    (void)holder.net->fc->bias.options().device().type();
    (void)torch::ones({2}).type();
    // WARN: :[[@LINE-1]]:11: warning: the deprecated 'type()' throws on a tensor that ZeRO has sharded
#ifdef SCHEDULED
    schedule.step();
#endif
  }
  inspect(holder.net, torch::ones({2}));
}
