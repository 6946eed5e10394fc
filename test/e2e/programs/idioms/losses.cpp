// Losses, the forms of backward, and code that looks at gradients.
#include "cases.h"

namespace F = nn::functional;

// A library loss so small that its gradients are zero in fp16 unless they are scaled.
namespace library_loss {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 3e5);
  for (const Sample& s : samples()) {
    auto cost = F::cross_entropy(net(s.x), s.labels()) * 1e-6;
    optimizer.zero_grad();
    cost.backward();
    optimizer.step();
    report(cost, {{"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace library_loss

// The loss is arithmetic whose squares are beyond fp16.
namespace hand_written_loss {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto output = net(s.x);
    const auto entropy = -(output.softmax(1) * output.log_softmax(1)).sum(1).mean();
    descend(optimizer, (1000 * output - 1000 * s.y).pow(2).mean() / 1e6 - 0.01 * entropy);
  }
}
}  // namespace hand_written_loss

// The model returns its loss, which has a library part and a part that would overflow.
namespace loss_in_model {
struct Net : TwoLayers {
  Tensor forward(const Tensor& x, const Tensor& y, const Tensor& labels) {
    const auto output = last(first(x).tanh());
    const auto gap = 1000 * (output - y.type_as(output));
    return (gap * gap).mean() / 1e6 + 0.1 * F::cross_entropy(output, labels);
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    auto loss = net.forward(s.x, s.y, s.labels());
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    report(loss, {{"grad", gradientNorm(net.parameters())}, {"raw", rawMagnitude(loss)}});
  }
}
}  // namespace loss_in_model

// backward() is called on a temporary with a side effect, and on a field of shape [1, 1].
namespace unnamed_receiver {
struct Totals {
  Tensor loss;
};

void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.08);
  for (const Sample& s : samples()) {
    int evaluations = 0;
    const auto errors = [&] {
      ++evaluations;
      return (net(s.x) - s.y).square() / 64;
    };
    optimizer.zero_grad();
    errors().sum().backward();
    const Totals totals{errors().sum().view({1, 1})};
    totals.loss.backward();
    optimizer.step();
    report(totals.loss, {{"grad", gradientNorm(net->parameters())}, {"evaluations", evaluations}});
  }
}
}  // namespace unnamed_receiver

// The model ends in a sigmoid, and starts so sure of itself that 16 bits would give exactly 1.
namespace final_sigmoid {
struct Net : TwoLayers {
  Tensor forward(const Tensor& x) { return torch::sigmoid(last(first(x).tanh()) + 10); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.6);
  for (const Sample& s : samples(80)) {
    descend(optimizer, torch::binary_cross_entropy(net.forward(s.x), (s.y > 0).to(torch::kFloat)));
  }
}
}  // namespace final_sigmoid

// The same, with the sigmoid as a container's last layer.
namespace sequential_sigmoid {
void run() {
  nn::Linear head(8, 2);
  nn::init::constant_(head->bias, 10);
  nn::Sequential net(nn::Linear(4, 8), nn::Tanh(), head, nn::Sigmoid());
  nn::BCELoss criterion;
  SGD optimizer(net->parameters(), 0.6);
  for (const Sample& s : samples(80)) descend(optimizer, criterion(net->forward(s.x), (s.y > 0).to(torch::kFloat)));
}
}  // namespace sequential_sigmoid

// Two backward calls add up before one step.
namespace two_backwards {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.08);
  for (const Sample& s : samples()) {
    optimizer.zero_grad();
    const auto upright = torch::mse_loss(net(s.x), s.y);
    upright.backward();
    const double firstShare = gradientNorm(net->parameters());
    const auto mirrored = torch::mse_loss(net(-s.x), -s.y);
    mirrored.backward();
    optimizer.step();
    report(upright + mirrored, {{"first", firstShare}, {"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace two_backwards

// Gradients build up over three batches.
namespace accumulation {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.2);
  for (const Sample& s : samples(120)) {
    const auto loss = torch::mse_loss(net(s.x), s.y);
    (loss / 3).backward();
    if (s.step % 3 != 2) continue;
    report(loss, {{"grad", gradientNorm(net->parameters())}});
    optimizer.step();
    optimizer.zero_grad();
  }
}
}  // namespace accumulation

// The actor's loss runs through the critic, and leaves gradients there that nobody uses.
namespace alternating_losses {
void run() {
  Mlp actor, critic(2, 2);
  SGD actorOptimizer(actor->parameters(), 0.1), criticOptimizer(critic->parameters(), 0.15);
  for (const Sample& s : samples(70)) {
    criticOptimizer.zero_grad();
    const auto criticLoss = torch::mse_loss(critic(s.y), s.y + 0.5 * s.x.slice(1, 0, 2).flip(0));
    criticLoss.backward();
    criticOptimizer.step();
    const double criticGradient = gradientNorm(critic->parameters());

    actorOptimizer.zero_grad();
    const auto actorLoss = torch::mse_loss(critic(actor(s.x)), s.y);
    actorLoss.backward();
    actorOptimizer.step();
    report(actorLoss + criticLoss, {{"critic", criticGradient}, {"actor", gradientNorm(actor->parameters())}});
  }
}
}  // namespace alternating_losses

// Some forward passes get no backward, and some backward passes get no step.
namespace conditional_update {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples(80)) {
    const auto loss = torch::mse_loss(net(s.x), s.y);
    if (s.step % 5 == 4) continue;
    optimizer.zero_grad();
    if (loss.item<float>() > 0.01) loss.backward();
    if (s.step % 7 == 6) goto logging;
    optimizer.step();
  logging:
    report(loss, {{"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace conditional_update

// Forward, backward and step each have a method of their own.
namespace split_update {
class Learner {
 public:
  void observe(const Sample& s) { loss_ = torch::mse_loss(net_(s.x), s.y); }
  void blame() { loss_.backward(); }
  void adjust();

 private:
  Mlp net_;
  SGD optimizer_{net_->parameters(), 0.15};
  Tensor loss_;
};

void Learner::adjust() {
  optimizer_.step();
  report(loss_, {{"grad", gradientNorm(net_->parameters())}});
  optimizer_.zero_grad();
}

void run() {
  Learner learner;
  for (const Sample& s : samples()) {
    learner.observe(s);
    learner.blame();
    learner.adjust();
  }
}
}  // namespace split_update

// The output is given its gradient directly, in two parts over one kept graph.
namespace explicit_seed {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto output = net(s.x);
    const auto seed = (output - s.y).detach() / 64;
    optimizer.zero_grad();
    output.backward(seed, /*retain_graph=*/true);
    torch::autograd::backward({output}, {seed});
    optimizer.step();
    report(torch::mse_loss(output, s.y), {{"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace explicit_seed

// The slope from autograd::grad is part of the loss, so it must have its true size.
namespace gradient_penalty {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto x = s.x.clone().requires_grad_();
    const auto output = net(x);
    const auto slope = torch::autograd::grad({output}, {x}, {torch::ones_like(output)}, true, true)[0];
    const auto penalty = (slope.norm(2, 1) - 1).square().mean();
    descend(optimizer, torch::mse_loss(output, s.y) + 0.1 * penalty, {{"slope", rawMagnitude(slope)}});
  }
}
}  // namespace gradient_penalty

// LibTorch's clip, at a limit that nearly every step exceeds.
namespace norm_clip {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.8);
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net(s.x), s.y);
    optimizer.zero_grad();
    loss.backward();
    const auto before = nn::utils::clip_grad_norm_(net->parameters(), 0.2);
    const double after = gradientNorm(net->parameters());
    optimizer.step();
    report(loss, {{"before", before}, {"after", after}});
  }
}
}  // namespace norm_clip

// The same clip, written out.
namespace own_clip {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.8);
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net(s.x), s.y);
    optimizer.zero_grad();
    loss.backward();
    auto squares = torch::zeros({});
    for (const auto& parameter : net->parameters()) squares += parameter.grad().square().sum();
    for (const auto& parameter : net->parameters()) parameter.grad().mul_((0.2 / squares.sqrt()).clamp_max(1));
    optimizer.step();
    report(loss, {{"before", squares.sqrt().item<double>()}, {"after", gradientNorm(net->parameters())}});
  }
}
}  // namespace own_clip

// Clamping makes an overflow look finite. That step must still not be taken.
namespace value_clip {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15 / 4);
  int badSteps = 0;
  for (const Sample& s : samples()) {
    const auto loss = 4 * torch::mse_loss(net(s.x), s.y);
    optimizer.zero_grad();
    loss.backward();
    const double norm = gradientNorm(net->parameters());
    for (const auto& parameter : net->parameters()) parameter.grad().clamp_(-1, 1);
    const auto before = net->last->bias.detach().clone();
    optimizer.step();
    if (!std::isfinite(norm) && !before.equal(net->last->bias)) ++badSteps;
    report(loss, {{"grad", norm}, {"bad_steps", badSteps}});
  }
}
}  // namespace value_clip

// The gradients of two intermediates are kept, one outside the model and one inside.
namespace retained_gradient {
struct Net : TwoLayers {
  Tensor hidden;

  Tensor forward(const Tensor& x) {
    hidden = first(x);
    hidden.retain_grad();
    return last(hidden.tanh());
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto output = net.forward(s.x);
    output.retain_grad();
    const auto loss = torch::mse_loss(output, s.y);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    report(loss, {{"grad", gradientNorm(net.parameters())},
                  {"outside", rawMagnitude(output.grad())},
                  {"inside", rawMagnitude(net.hidden.grad())}});
  }
}
}  // namespace retained_gradient

// A backward of its own, with no step, finds how the output depends on the input.
namespace input_gradient {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto x = s.x.clone().requires_grad_();
    net(x).sum().backward();
    descend(optimizer, torch::mse_loss(net(s.x), s.y), {{"saliency", rawMagnitude(x.grad())}});
  }
}
}  // namespace input_gradient

// The gradient that backward made is swapped for another tensor. Here that pins one layer.
namespace replaced_gradient {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.1);
  const auto start = net->first->weight.detach().clone();
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net(s.x), s.y);
    optimizer.zero_grad();
    loss.backward();
    net->first->weight.mutable_grad() = torch::zeros({8, 4});
    net->last->weight.mutable_grad() = 2 * net->last->weight.grad();
    optimizer.step();
    report(loss, {{"grad", gradientNorm(net->parameters())}, {"moved", magnitude(net->first->weight - start)}});
  }
}
}  // namespace replaced_gradient

// A hook clamps at a bound that true gradients stay within and scaled ones would not.
namespace gradient_hook {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  double seen = 0;
  for (const Sample& s : samples()) {
    const auto output = net(s.x);
    output.register_hook([&seen](const Tensor& gradient) {
      seen = magnitude(gradient);
      return gradient.clamp(-1, 1);
    });
    descend(optimizer, torch::mse_loss(output, s.y), {{"seen", seen}});
  }
}
}  // namespace gradient_hook

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "library_loss") library_loss::run();
  if (name == "hand_written_loss") hand_written_loss::run();
  if (name == "loss_in_model") loss_in_model::run();
  if (name == "unnamed_receiver") unnamed_receiver::run();
  if (name == "final_sigmoid") final_sigmoid::run();
  if (name == "sequential_sigmoid") sequential_sigmoid::run();
  if (name == "two_backwards") two_backwards::run();
  if (name == "accumulation") accumulation::run();
  if (name == "alternating_losses") alternating_losses::run();
  if (name == "conditional_update") conditional_update::run();
  if (name == "split_update") split_update::run();
  if (name == "explicit_seed") explicit_seed::run();
  if (name == "gradient_penalty") gradient_penalty::run();
  if (name == "norm_clip") norm_clip::run();
  if (name == "own_clip") own_clip::run();
  if (name == "value_clip") value_clip::run();
  if (name == "retained_gradient") retained_gradient::run();
  if (name == "input_gradient") input_gradient::run();
  if (name == "replaced_gradient") replaced_gradient::run();
  if (name == "gradient_hook") gradient_hook::run();
}
