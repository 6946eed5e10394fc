// Ways to lose precision in other fields, places where a 16-bit type could leak into the program, and models that 16
// bits do not harm. Their products are large enough to be lowered.
#include "parts.h"

// The program subtracts two calls of one layer, and feeds the slope to another.
struct Slopes : WithBody {
  Tensor potential(const Tensor& x) { return field(x).tanh(); }
  Tensor force(const Tensor& slope) { return body(slope); }

  nn::Linear field = register_module("field", wideLayer());
};

namespace finite_differences {
void run() {
  Slopes net;
  Adam optimizer(net.parameters(), 3e-3);
  const Features directions, forces;
  for (int step = 0; step < 30; ++step) {
    const auto u = torch::randn({kRows, 4});
    const auto x = noise(0.5), nudge = 1e-3 * directions.of(u);
    const auto slope = (net.potential(x + nudge) - net.potential(x - nudge)) / 2e-3;
    learn(optimizer, torch::mse_loss(net.force(slope), forces.of(u) + noise(0.1)));
  }
}
}  // namespace finite_differences

namespace finite_differences_inferred {
void run() {
  Slopes net;
  const torch::NoGradGuard off;
  for (int batch = 0; batch < 4; ++batch) {
    const auto x = noise(), nudge = noise(1e-3);
    const auto slope = (net.potential(x + nudge) - net.potential(x - nudge)) / 2e-3;
    report(net.force(slope).square().mean());
  }
}
}  // namespace finite_differences_inferred

Tensor clippedSurrogate(const Tensor& ratio, const Tensor& advantage) {
  return -torch::min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean();
}

// A narrow Gaussian over 128 actions has log-probabilities in the hundreds, and PPO takes their differences.
namespace ppo_large_log_probabilities {
constexpr double kSigma = 0.005;

struct Agent : WithBody {
  Tensor mean(const Tensor& state) { return actor(state); }
  Tensor value(const Tensor& state) { return body(state).tanh().mean(1); }

  nn::Linear actor = register_module("actor", wideLayer());
};

Tensor logProbability(const Tensor& action, const Tensor& mean) {
  return (-0.5 * ((action - mean) / kSigma).square() - std::log(kSigma)).sum(1);
}

void run() {
  Agent agent;
  Adam optimizer(agent.parameters(), 1e-6);
  for (int rollout = 0; rollout < 5; ++rollout) {
    const auto state = noise(), exploration = noise(), reward = exploration.select(1, 0);
    const auto mean = agent.mean(state).detach(), action = mean + kSigma * exploration;
    const auto old = logProbability(action, mean);
    for (int epoch = 0; epoch < 4; ++epoch) {
      const auto change = logProbability(action, agent.mean(state)) - old;
      learn(optimizer, clippedSurrogate(change.exp(), reward) + torch::mse_loss(agent.value(state), reward),
            {{"kl", 0.5 * change.square().mean().item<double>()}});
    }
  }
}
}  // namespace ppo_large_log_probabilities

namespace ppo_ordinary {
struct Agent : WithBody {
  std::pair<Tensor, Tensor> forward(const Tensor& state) {
    const auto h = hidden(body(state).tanh()).tanh();
    return {actor(h).log_softmax(1), critic(h)};
  }

  nn::Linear hidden = register_module("hidden", wideLayer());
  nn::Linear actor = register_module("actor", nn::Linear(kWidth, 4));
  nn::Linear critic = register_module("critic", nn::Linear(kWidth, 1));
};

void run() {
  Agent agent;
  Adam optimizer(agent.parameters(), 3e-4);
  const Features states;
  for (int rollout = 0; rollout < 8; ++rollout) {
    const auto payoffs = torch::randn({kRows, 4}), state = states.of(payoffs);
    Tensor action, old, reward, advantage;
    {
      const torch::NoGradGuard off;
      const auto [policy, value] = agent.forward(state);
      action = policy.exp().multinomial(1);
      old = policy.gather(1, action);
      reward = payoffs.gather(1, action);
      advantage = reward - value;
    }
    for (int epoch = 0; epoch < 4; ++epoch) {
      const auto [policy, value] = agent.forward(state);
      const auto ratio = (policy.gather(1, action) - old).exp();
      learn(optimizer, clippedSurrogate(ratio, advantage) + torch::mse_loss(value, reward),
            {{"reward", (policy.exp() * payoffs).sum(1).mean().item<double>()}});
    }
  }
}
}  // namespace ppo_ordinary

// The model gives temperatures along a rod, and the program fits the heat that flows between neighbours.
namespace kelvin {
struct Rod : WithBody {
  Rod() { nn::init::constant_(head->bias, 293.15); }

  Tensor forward(const Tensor& x) { return head(body(x).tanh()); }

  nn::Linear head = register_module("head", wideLayer());
};

void run() {
  Rod rod;
  Adam optimizer(rod.parameters(), 3e-3);
  const Features heaters, warming;
  for (int step = 0; step < 30; ++step) {
    const auto u = torch::randn({kRows, 4});
    const auto measured = 0.5 * warming.of(u) + noise(0.1);
    learn(optimizer, torch::mse_loss(rod.forward(heaters.of(u)).diff(), measured.diff()));
  }
}
}  // namespace kelvin

// A fixed stencil takes differences of pressures near 101,325 Pa, which is also beyond fp16's range.
namespace pascal {
struct Wind : WithBody {
  Wind() {
    freeze(*stencil);
    stencil->weight.copy_(torch::eye(kWidth) - torch::eye(kWidth).roll(1, 1));
  }

  Tensor forward(const Tensor& pressure) { return body(stencil(pressure) / 50); }

  nn::Linear stencil = register_module("stencil", wideLayer());
};

void run() {
  Wind wind;
  Adam optimizer(wind.parameters(), 3e-3);
  const Features pressures, speeds;
  for (int step = 0; step < 12; ++step) {
    const auto u = torch::randn({kRows, 4});
    learn(optimizer, torch::mse_loss(wind.forward(101325 + 50 * pressures.of(u)), speeds.of(u)));
  }
}
}  // namespace pascal

// The loss passes bf16's noise near step 120, long after the first checks, and ends 1,000 times below it.
namespace late_regression {
struct Net : nn::Module {
  Tensor forward(const Tensor& x) { return fit(x); }

  nn::Linear fit = register_module("fit", wideLayer());
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 3.0);
  for (int step = 0; step < 200; ++step) {
    const auto x = noise();
    learn(optimizer, torch::mse_loss(net.forward(x), 0.7 * x.roll(1, 1)));
  }
}
}  // namespace late_regression

namespace sum_in_place {
struct Net : WithBody {
  Tensor forward(const Tensor& x) {
    const auto small = 1e-3 * body(x);
    auto h = state(x);
    const auto start = h.clone();
    for (int i = 0; i < 100; ++i) h += small;
    return 10 * (h - start);
  }

  nn::Linear state = register_module("state", wideLayer());
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 3e-3);
  const Features inputs, drifts;
  for (int step = 0; step < 12; ++step) {
    const auto u = torch::randn({kRows, 4});
    learn(optimizer, torch::mse_loss(net.forward(inputs.of(u)), drifts.of(u)));
  }
}
}  // namespace sum_in_place

// The times of the last 128 samples look like any other input. Random projections of them wrap around.
namespace time_steps {
struct Net : WithBody {
  Net() { freeze(*clock); }

  Tensor forward(const Tensor& times) { return body((clock(times).remainder(4) - 2).abs() - 1).mean(1, true) * 8; }

  nn::Linear clock = register_module("clock", wideLayer());
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 2e-3);
  for (int step = 0; step < 60; ++step) {
    const auto now = 2000 + 4 * torch::rand({kRows, 1});
    const auto target = (2 * now).sin() + 0.2 * torch::randn({kRows, 1});
    learn(optimizer, torch::mse_loss(net.forward(now - torch::arange(kWidth)), target));
  }
}
}  // namespace time_steps

// In fp32 each of these conversions returns its argument, so a write to the result reaches that.
namespace aliases {
struct Net : WithBody {
  std::vector<Tensor> forward(const Tensor& x) {
    const auto h = body(x);
    const auto typed = torch::zeros({kRows}), moved = torch::zeros({kRows}), widened = fc(x);
    typed.type_as(h).add_(1);
    moved.to(h).add_(2);
    widened.to(torch::kFloat).add_(3);
    return {h, typed, moved, widened};
  }

  nn::Linear fc = register_module("fc", wideLayer());
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 4.0);
  for (int step = 0; step < 4; ++step) {
    const auto results = net.forward(noise());
    learn(optimizer, results[0].square().mean(),
          {{"typed", results[1].mean().item<double>()},
           {"moved", results[2].mean().item<double>()},
           {"widened", results[3].mean().item<double>()}});
  }
}
}  // namespace aliases

namespace results_that_are_views {
struct Net : WithBody {
  std::pair<Tensor, Tensor> forward(const Tensor& x) {
    const auto h = body(x);
    return {h, h.slice(1, 0, kWidth / 2)};
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 4.0);
  for (int step = 0; step < 4; ++step) {
    const auto [whole, half] = net.forward(noise());
    half.add_(2);
    learn(optimizer, whole.square().mean());
  }
}
}  // namespace results_that_are_views

namespace out_arguments {
struct Net : WithBody {
  std::pair<Tensor, Tensor> forward(const Tensor& x) {
    const auto h = body(x), values = h.detach();
    const auto fresh = [&] { return torch::empty({0}, h.options()); };
    auto product = fresh(), joined = fresh(), picked = fresh(), soft = fresh(), largest = fresh(), between = fresh();
    auto positions = torch::empty({0}, torch::kLong);
    torch::mm_out(product, values, x.slice(0, 0, kWidth));
    torch::cat_out(joined, {values, x});
    torch::index_select_out(picked, x, 0, torch::arange(4));
    torch::softmax_out(soft, x, 1);
    torch::max_out(largest, positions, x, 1);
    torch::lerp_out(between, x, values, 0.5);
    auto mixed = torch::empty({kRows, kWidth}, h.options());
    torch::addmm_out(mixed, x, x, x.slice(0, 0, kWidth));
    torch::gather_out(mixed, mixed.clone(), 1, std::get<1>(x.sort(1)));
    torch::where_out(mixed, x > 0, x, mixed.clone());
    torch::cumsum_out(mixed, x + mixed, 1);
    return {h, torch::stack({product.std(), joined.std(), picked.std(), soft.max(), largest.mean(), between.std(),
                             mixed.std()})};
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 4.0);
  for (int step = 0; step < 4; ++step) {
    const auto [h, sizes] = net.forward(noise());
    learn(optimizer, h.square().mean(), {{"sizes", sizes.prod().item<double>()}});
  }
}
}  // namespace out_arguments

namespace rrelu_in_place {
void run() {
  nn::Sequential net;
  net->push_back("body", wideLayer());
  net->push_back(nn::RReLU(nn::RReLUOptions().inplace(true)));
  SGD optimizer(net->parameters(), 4.0);
  for (int step = 0; step < 4; ++step) learn(optimizer, net->forward(noise()).square().mean());
}
}  // namespace rrelu_in_place

// In 16 bits p would round to 1.
namespace sigmoid_in_place {
struct Net : WithBody {
  Net() { nn::init::constant_(gate->bias, 8.0); }

  Tensor forward(const Tensor& x) {
    const auto p = gate(body(x));
    p.sigmoid_();
    return torch::log(1 - p);
  }

  nn::Linear gate = register_module("gate", wideLayer());
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 4.0);
  for (int step = 0; step < 6; ++step) learn(optimizer, -net.forward(noise()).mean());
}
}  // namespace sigmoid_in_place

// So would the limit.
namespace hardtanh_atanh {
struct Net : WithBody {
  Tensor forward(const Tensor& x) { return torch::hardtanh(action(body(x)), -0.9999, 0.9999).atanh(); }

  nn::Linear action = register_module("action", wideLayer());
};

void run() {
  Net net;
  // A few values near the bound rule the gradient, so at a usual rate no two runs would agree.
  Adam optimizer(net.parameters(), 1e-5);
  for (int step = 0; step < 6; ++step) learn(optimizer, net.forward(noise()).square().mean());
}
}  // namespace hardtanh_atanh

// With one operand, einsum multiplies nothing.
namespace einsum_of_one {
struct Net : WithBody {
  std::pair<Tensor, Tensor> forward(const Tensor& x) {
    const auto h = body(x);
    return {h, torch::einsum("ij->ji", {prices + 0 * h})};
  }

  Tensor prices = register_buffer("prices", torch::full({kRows, kWidth}, 1001.0));
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 4.0);
  for (int step = 0; step < 4; ++step) {
    const auto [h, prices] = net.forward(noise());
    learn(optimizer, h.square().mean(), {{"price", prices[0][0].item<double>()}});
  }
}
}  // namespace einsum_of_one

// view() throws on a channels-last result.
namespace conv3d_strides {
struct Net : nn::Module {
  Tensor forward(const Tensor& x) { return body(x); }

  nn::Conv3d body = register_module("body", nn::Conv3d(nn::Conv3dOptions(32, 64, 3).padding(1)));
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 4.0);
  for (int step = 0; step < 4; ++step) {
    const auto maps = net.forward(torch::randn({4, 32, 4, 4, 4}));
    learn(optimizer, maps.view({4, -1}).square().mean(), {{"stride", static_cast<double>(maps.stride(1))}});
  }
}
}  // namespace conv3d_strides

// A padding row's gradient is 1e9 times the others', which no loss scale fits into fp16.
namespace zero_row {
struct Net : WithBody {
  Tensor forward(const Tensor& x) { return body(a(x) / (a(x).abs().mean(1, true) + 1e-9)); }

  nn::Linear a = register_module("a", nn::Linear(nn::LinearOptions(kWidth, kWidth).bias(false)));
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 3e-3);
  const Features inputs, outputs;
  for (int step = 0; step < 8; ++step) {
    const auto u = torch::randn({kRows, 4}), x = inputs.of(u);
    x[0] = 0;
    learn(optimizer, (net.forward(x) - outputs.of(u)).square().sum(1).mean());
  }
}
}  // namespace zero_row

namespace cnn_classifier {
void run() {
  nn::Sequential net(nn::Conv2d(nn::Conv2dOptions(3, 32, 3).padding(1)), nn::BatchNorm2d(32), nn::ReLU(),
                     nn::Conv2d(nn::Conv2dOptions(32, 64, 3).padding(1)), nn::BatchNorm2d(64), nn::ReLU(),
                     nn::MaxPool2d(2), nn::Flatten(), nn::Linear(64 * 2 * 2, 10));
  Adam optimizer(net->parameters(), 3e-3);
  const auto patterns = torch::randn({10, 3, 4, 4});
  for (int step = 0; step < 30; ++step) {
    const auto labels = torch::randint(10, {64}, torch::kLong);
    const auto logits = net->forward(patterns.index_select(0, labels) + 1.5 * torch::randn({64, 3, 4, 4}));
    learn(optimizer, torch::cross_entropy_loss(logits, labels), {{"accuracy", shareOf(logits.argmax(1) == labels)}});
  }
}
}  // namespace cnn_classifier

namespace transformer_classifier {
struct Net : nn::Module {
  Tensor forward(const Tensor& ids) { return head(block(tokens(ids))).flatten(0, 1); }

  nn::Embedding tokens = register_module("tokens", nn::Embedding(kWidth, kWidth));
  nn::TransformerEncoderLayer block = register_module(
      "block",
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(kWidth, 2).dim_feedforward(kWidth).dropout(0.1)));
  nn::Linear head = register_module("head", wideLayer());
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 2e-3);
  for (int step = 0; step < 20; ++step) {
    const auto ids = torch::randint(kWidth, {32, kRows / 32}, torch::kLong);
    const auto labels = (ids.flatten() * 5 + torch::randint(2, {kRows}, torch::kLong)).remainder(kWidth);
    const auto logits = net.forward(ids);
    learn(optimizer, torch::cross_entropy_loss(logits, labels), {{"accuracy", shareOf(logits.argmax(1) == labels)}});
  }
}
}  // namespace transformer_classifier

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "finite_differences") finite_differences::run();
  if (name == "finite_differences_inferred") finite_differences_inferred::run();
  if (name == "ppo_large_log_probabilities") ppo_large_log_probabilities::run();
  if (name == "ppo_ordinary") ppo_ordinary::run();
  if (name == "kelvin") kelvin::run();
  if (name == "pascal") pascal::run();
  if (name == "late_regression") late_regression::run();
  if (name == "sum_in_place") sum_in_place::run();
  if (name == "time_steps") time_steps::run();
  if (name == "aliases") aliases::run();
  if (name == "results_that_are_views") results_that_are_views::run();
  if (name == "out_arguments") out_arguments::run();
  if (name == "rrelu_in_place") rrelu_in_place::run();
  if (name == "sigmoid_in_place") sigmoid_in_place::run();
  if (name == "hardtanh_atanh") hardtanh_atanh::run();
  if (name == "einsum_of_one") einsum_of_one::run();
  if (name == "conv3d_strides") conv3d_strides::run();
  if (name == "zero_row") zero_row::run();
  if (name == "cnn_classifier") cnn_classifier::run();
  if (name == "transformer_classifier") transformer_classifier::run();
}
