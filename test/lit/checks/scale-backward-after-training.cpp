// A backward that no step can follow is not scaled: nothing would catch its overflow.
// RUN: %convert
#include "net.h"

void learn(Net net, Tensor x) { net(x).sum().backward(); }
// WARN-COUNT-2: :[[@LINE-1]]:33: warning:
// FIX: { mezzo::backward(mezzo::autocast([&] { return net(x); }).sum()); }

void inspect(Net net, Tensor x) { net(x).sum().backward(); }
// WARN-COUNT-2: :[[@LINE-1]]:35: warning: {{.*}} stays in fp32
// FIX: { net(x).sum().backward(); }

struct Holder {
  explicit Holder(Net given) : optimizer(given->parameters()), net(std::move(given)) {}
  // WARN: :[[@LINE-1]]:42: warning: mezzo needs this model's buffers
  // FIX: { mezzo::attach(this->net); }
  optim::Adam optimizer;
  Net net;
};

int main(int count, char**) {
  Holder holder{Net()};
  optim::StepLR schedule(holder.optimizer, 1);
  holder.net->to(count > 1 ? torch::kHalf : torch::kFloat);
  // WARN: :[[@LINE-1]]:3: warning: the weights' type is chosen at run time
  for (int i = 0; i < 9; ++i) {
    holder.optimizer.step();
    // WARN: :[[@LINE-1]]:5: warning: a step must be skipped
    learn(holder.net, torch::ones({2}));
    holder.net->fc->bias.mutable_grad().nan_to_num_();
    // WARN: :[[@LINE-1]]:5: warning: mezzo::step skips a step whose gradients were not finite
#ifdef SCHEDULED
    schedule.step();
#endif
  }
  inspect(holder.net, torch::ones({2}));
}
