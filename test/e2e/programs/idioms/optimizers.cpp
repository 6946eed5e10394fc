// How optimizers are held, combined and changed.
#include "cases.h"

namespace optim = torch::optim;

// The optimizer is a member, built in the initializer list and lent out by its own type.
namespace by_value {
struct Owner {
  Owner() : optimizer(net->parameters(), optim::SGDOptions(0.1).momentum(0.5)) {}

  Mlp net;
  SGD optimizer;
};

void update(SGD& optimizer) { optimizer.step(); }

void run() {
  Owner owner;
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(owner.net(s.x), s.y);
    owner.optimizer.zero_grad();
    loss.backward();
    update(owner.optimizer);
    report(loss, {{"grad", gradientNorm(owner.net->parameters())}});
  }
}
}  // namespace by_value

// A name chooses the optimizer's type at run time.
namespace by_pointer {
std::unique_ptr<optim::Optimizer> make(const std::string& kind, const std::vector<Tensor>& parameters) {
  if (kind == "adagrad") return std::make_unique<optim::Adagrad>(parameters, 0.1);
  return std::make_unique<SGD>(parameters, 0.15);
}

void run() {
  Mlp net;
  for (const char* kind : {"adagrad", "sgd"}) {
    const auto optimizer = make(kind, net->parameters());
    for (const Sample& s : samples(25)) {
      const auto loss = torch::mse_loss(net(s.x), s.y);
      optimizer->zero_grad();
      loss.backward();
      optimizer->step();
      report(loss, {{"grad", gradientNorm(net->parameters())}});
    }
  }
}
}  // namespace by_pointer

// Every parameter has an optimizer of its own, and all step after one backward.
namespace several {
void run() {
  Mlp net;
  std::vector<std::shared_ptr<optim::Optimizer>> optimizers;
  for (const auto& parameter : net->parameters())
    optimizers.push_back(std::make_shared<SGD>(std::vector{parameter}, 0.15));
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net(s.x), s.y);
    net->zero_grad();
    loss.backward();
    for (const auto& optimizer : optimizers) optimizer->step();
    report(loss, {{"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace several

// Two optimizers apply the same gradients to the same weights.
namespace shared_parameters {
void run() {
  Mlp net;
  SGD fast(net->parameters(), 0.1), slow(net->parameters(), 0.05);
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net(s.x), s.y);
    fast.zero_grad();
    loss.backward();
    const auto before = net->last->weight.detach().clone();
    fast.step();
    slow.step();
    report(loss, {{"rate", magnitude(net->last->weight - before) / magnitude(net->last->weight.grad())}});
  }
}
}  // namespace shared_parameters

// A new optimizer, at the old one's address, starts each epoch with no momentum.
namespace recreated {
void run() {
  Mlp net;
  for (int epoch = 0; epoch < 10; ++epoch) {
    SGD optimizer(net->parameters(), optim::SGDOptions(0.1).momentum(0.7));
    for (const Sample& s : samples(5)) {
      descend(optimizer, torch::mse_loss(net(s.x), s.y), {{"states", optimizer.state().size()}});
    }
  }
}
}  // namespace recreated

// A group with a rate of its own is added after training has begun.
namespace parameter_groups {
void run() {
  Mlp net;
  SGD optimizer(net->last->parameters(), 0.15);
  for (const Sample& s : samples(60)) {
    if (s.step == 5) optimizer.add_param_group({net->first->parameters(), std::make_unique<optim::SGDOptions>(0.3)});
    const auto loss = torch::mse_loss(net(s.x), s.y);
    net->zero_grad();
    loss.backward();
    const auto before = net->first->weight.detach().clone();
    optimizer.step();
    report(loss, {{"rate", magnitude(net->first->weight - before) / magnitude(net->first->weight.grad())}});
  }
}
}  // namespace parameter_groups

// The loop sets the learning rate in place.
namespace rate_changes {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 1.0);
  for (const Sample& s : samples()) {
    static_cast<optim::SGDOptions&>(optimizer.param_groups()[0].options()).lr(s.step < 35 ? 0.2 : 0.02);
    const auto before = net->last->weight.detach().clone();
    const auto loss = torch::mse_loss(net(s.x), s.y);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    report(loss, {{"rate", magnitude(net->last->weight - before) / magnitude(net->last->weight.grad())}});
  }
}
}  // namespace rate_changes

// A schedule and a simulation have a step() too, and go on when an update is skipped.
namespace other_steps {
struct World {
  int time = 0;

  void step() { ++time; }
};

void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.2);
  optim::StepLR schedule(optimizer, 10, 0.8);
  World world;
  for (const Sample& s : samples()) {
    descend(optimizer, torch::mse_loss(net(s.x), s.y),
            {{"rate", optimizer.param_groups()[0].options().get_lr()}, {"lag", world.time - s.step}});
    schedule.step();
    world.step();
  }
}
}  // namespace other_steps

// The user's own optimizer, whose rule depends on the size of each gradient.
namespace custom_optimizer {
struct Damped : optim::Optimizer {
  explicit Damped(const std::vector<Tensor>& parameters)
      : Optimizer({optim::OptimizerParamGroup(parameters)}, std::make_unique<optim::SGDOptions>(0.2)) {}

  Tensor step(LossClosure /*closure*/ = nullptr) override {
    torch::NoGradGuard noGrad;
    for (auto& parameter : param_groups()[0].params()) {
      parameter.sub_(parameter.grad() / (1 + parameter.grad().norm()), defaults().get_lr());
    }
    return {};
  }
};

void run() {
  Mlp net;
  Damped optimizer(net->parameters());
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net(s.x), s.y);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    report(loss, {{"grad", gradientNorm(net->parameters())}});
  }
}
}  // namespace custom_optimizer

// A weight grows mid-run, and takes the old one's place in the optimizer.
namespace state_surgery {
struct Net : nn::Module {
  Tensor table = register_parameter("table", torch::zeros({2, 2}));

  Tensor forward(const Tensor& x) const { return x.slice(1, 0, table.size(0)).mm(table); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), optim::SGDOptions(0.1).momentum(0.5));
  for (const Sample& s : samples()) {
    if (s.step == 15) {
      optimizer.state().erase(net.table.unsafeGetTensorImpl());
      net.table = torch::cat({net.table.detach(), torch::zeros({2, 2})}).requires_grad_();
      optimizer.param_groups()[0].params()[0] = net.table;
    }
    descend(optimizer, torch::mse_loss(net.forward(s.x), s.y),
            {{"states", optimizer.state().size()}, {"table", magnitude(net.table)}});
  }
}
}  // namespace state_surgery

// One layer thaws and another freezes. Weight decay would move it if it were given a gradient.
namespace frozen_parameters {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), optim::SGDOptions(0.2).weight_decay(0.01));
  for (const Sample& s : samples(60)) {
    for (auto& parameter : net->first->parameters()) parameter.set_requires_grad(s.step >= 8);
    for (auto& parameter : net->last->parameters()) parameter.set_requires_grad(s.step < 40);
    const auto before = net->last->weight.detach().clone();
    const auto loss = torch::mse_loss(net(s.x), s.y);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    report(loss, {{"grad", gradientNorm(net->parameters())},
                  {"moved", magnitude(net->last->weight - before)},
                  {"has_grad", net->last->weight.grad().defined()}});
  }
}
}  // namespace frozen_parameters

// The optimizer holds the model's input, and the model stays as it is.
namespace trained_input {
void run() {
  Mlp net;
  const auto canvas = torch::zeros({32, 4}).requires_grad_();
  const auto goal = 0.5 * torch::randn({32, 2});
  const auto weights = net->last->weight.detach().clone();
  SGD optimizer({canvas}, 30);
  for (int step = 0; step < 50; ++step) {
    const auto loss = torch::mse_loss(net(canvas), goal + 0.2 * torch::randn({32, 2})) + 0.1 * canvas.square().mean();
    descend(optimizer, loss, {{"canvas", rawMagnitude(canvas)}, {"moved", magnitude(net->last->weight - weights)}});
  }
}
}  // namespace trained_input

// Only the model clears the gradients, in place. An overflow must not outlast that.
namespace cleared_by_model {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15 / 4);
  for (const Sample& s : samples()) {
    const auto loss = 4 * torch::mse_loss(net(s.x), s.y);
    loss.backward();
    optimizer.step();
    report(loss, {{"grad", gradientNorm(net->parameters())}});
    net->zero_grad(/*set_to_none=*/false);
  }
}
}  // namespace cleared_by_model

// AdamW decays weights even with zero gradients, so an overflow must skip the step itself.
namespace skipped_step {
void run() {
  Mlp net;
  optim::AdamW optimizer(net->parameters(), optim::AdamWOptions(0.04).betas({0.5, 0.99}).weight_decay(0.1));
  int badSteps = 0;
  for (const Sample& s : samples(60)) {
    const auto loss = 4 * torch::mse_loss(net(s.x), s.y);
    optimizer.zero_grad();
    loss.backward();
    const double norm = gradientNorm(net->parameters());
    const auto before = net->last->weight.detach().clone();
    optimizer.step();
    if (!std::isfinite(norm) && !before.equal(net->last->weight)) ++badSteps;
    report(loss, {{"grad", norm}, {"bad_steps", badSteps}});
  }
}
}  // namespace skipped_step

// One input is always zero, so only Adam's tiny epsilon keeps its weights from 0 / 0.
namespace optimizer_epsilon {
void run() {
  Mlp net(5, 2);
  optim::Adam optimizer(net->parameters(), optim::AdamOptions(0.04).betas({0.5, 0.99}).eps(1e-12));
  for (const Sample& s : samples(60)) {
    descend(optimizer, torch::mse_loss(net(torch::constant_pad_nd(s.x, {0, 1})), s.y),
            {{"unused", magnitude(net->first->weight.select(1, 4))}});
  }
}
}  // namespace optimizer_epsilon

// Two replicas average their gradients as ranks would. Only one overflows, and both must skip.
namespace averaged_gradients {
void run() {
  torch::manual_seed(1);
  Mlp loud;
  torch::manual_seed(1);
  Mlp quiet;
  SGD loudOptimizer(loud->parameters(), 0.07), quietOptimizer(quiet->parameters(), 0.07);
  for (const Sample& s : samples()) {
    loudOptimizer.zero_grad();
    quietOptimizer.zero_grad();
    const auto loss = 4 * torch::mse_loss(loud(s.x), s.y);
    loss.backward();
    (0.1 * torch::mse_loss(quiet(-s.x), -s.y)).backward();
    const auto ours = loud->parameters(), theirs = quiet->parameters();
    for (size_t i = 0; i < ours.size(); ++i) {
      ours[i].grad().add_(theirs[i].grad()).div_(2);
      theirs[i].grad().copy_(ours[i].grad());
    }
    loudOptimizer.step();
    quietOptimizer.step();
    report(loss, {{"grad", gradientNorm(theirs)}, {"apart", magnitude(loud->last->weight - quiet->last->weight)}});
  }
}
}  // namespace averaged_gradients

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "by_value") by_value::run();
  if (name == "by_pointer") by_pointer::run();
  if (name == "several") several::run();
  if (name == "shared_parameters") shared_parameters::run();
  if (name == "recreated") recreated::run();
  if (name == "parameter_groups") parameter_groups::run();
  if (name == "rate_changes") rate_changes::run();
  if (name == "other_steps") other_steps::run();
  if (name == "custom_optimizer") custom_optimizer::run();
  if (name == "state_surgery") state_surgery::run();
  if (name == "frozen_parameters") frozen_parameters::run();
  if (name == "trained_input") trained_input::run();
  if (name == "cleared_by_model") cleared_by_model::run();
  if (name == "skipped_step") skipped_step::run();
  if (name == "optimizer_epsilon") optimizer_epsilon::run();
  if (name == "averaged_gradients") averaged_gradients::run();
}
