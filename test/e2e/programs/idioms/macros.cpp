// Calls that cannot be edited. Each changes how the whole program is converted.
#include "cases.h"

// No edit can reach this step, so the backward call guards it.
namespace step_in_macro {
#define FINISH(optimizer) \
  (optimizer).step();     \
  (optimizer).zero_grad()

void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const Tensor loss = torch::mse_loss(net(s.x), s.y);
    loss.backward();
    report(loss, {{"grad", gradientNorm(net->parameters())}});
    FINISH(optimizer);
  }
}
}  // namespace step_in_macro

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "step_in_macro") step_in_macro::run();
}
