// The cases of narrow.cpp, with products that are large enough to be lowered. Noise in the targets keeps each loss
// well above the rounding errors of the layer `body`.
#include "parts.h"

namespace scalar_heads_cat {
struct Net : WithBody {
  Tensor forward(const Tensor& x) {
    const auto h = body(x);
    return torch::cat({a(h), many(h), b(h)}, 1);
  }

  nn::Linear a = register_module("a", nn::Linear(kWidth, 1)), b = register_module("b", nn::Linear(kWidth, 1));
  nn::Linear many = register_module("many", wideLayer());
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 2e-3);
  const Features inputs, outputs;
  for (int step = 0; step < 40; ++step) {
    const auto u = torch::randn({kRows, 4});
    const auto target = torch::cat({u.slice(1, 0, 1), outputs.of(u), u.slice(1, 1, 2)}, 1);
    const auto errors = (net.forward(inputs.of(u)) - target - 0.2 * torch::randn_like(target)).square().mean(0);
    learn(optimizer, errors.mean(), {{"heads", (errors[0] + errors[-1]).item<double>()}});
  }
}
}  // namespace scalar_heads_cat

namespace conv2d_width1_weight_grad {
struct Net : WithBody {
  Tensor forward(const Tensor& x) { return body(conv(x).relu().flatten(2).transpose(1, 2).flatten(0, 1)); }

  nn::Conv2d conv = register_module("conv", nn::Conv2d(nn::Conv2dOptions(32, kWidth, 3).stride(2).padding(1)));
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 2.0);
  for (int step = 0; step < 10; ++step) {
    const auto loss = (net.forward(torch::randn({64, 32, 9, 1})) - 1).pow(2).mean();
    update(optimizer, loss);
    report(loss, {{"stray", strayGradient(net.conv->weight)}});
  }
}
}  // namespace conv2d_width1_weight_grad

namespace value_head {
struct Net : WithBody {
  Net() { nn::init::constant_(head->bias, 100.0); }

  Tensor forward(const Tensor& x) { return head(body(x).relu()); }

  nn::Linear head = register_module("head", wideLayer());
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 2e-3);
  const Features states, advantages;
  for (int step = 0; step < 50; ++step) {
    const auto u = torch::randn({kRows, 4});
    const auto target = 100 + 0.2 * advantages.of(u), values = net.forward(states.of(u));
    learn(optimizer, torch::mse_loss(values, target + noise(0.03)),
          {{"wrong", shareOf(values.argmax(1) != target.argmax(1))}});
  }
}
}  // namespace value_head

namespace offset_input {
struct Net : WithBody {
  Tensor forward(const Tensor& x) { return out(body(norm(first(x)).relu()).relu()); }

  nn::Linear first = register_module("first", wideLayer()), out = register_module("out", nn::Linear(kWidth, 1));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(kWidth));
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 2e-3);
  const Features places(2);
  // With a much larger offset, the original's own batch norm loses digits, and mezzo's trains better.
  const auto centre = 20 + 4 * torch::rand({kWidth});
  for (int step = 0; step < 50; ++step) {
    const auto u = torch::rand({kRows, 2}) * 2 - 1;
    const auto target = 2 * u.abs().sum(1, true) + 0.2 * torch::randn({kRows, 1});
    learn(optimizer, torch::mse_loss(net.forward(centre + 0.02 * places.of(u)), target));
  }
}
}  // namespace offset_input

namespace vq_distance {
struct Coder : WithBody {
  explicit Coder(const Tensor& samples)
      : book(register_parameter("book", ((samples.unsqueeze(1) * body->weight).sum(2) + body->bias + 8).detach())) {}

  std::pair<Tensor, Tensor> forward(const Tensor& x) {
    const auto h = body(x) + centre;
    const auto far = h.square().sum(1, true) + book.square().sum(1) - 2 * h.mm(book.t());
    return {h, book.index_select(0, far.argmin(1))};
  }

  Tensor book, centre = register_buffer("centre", torch::full({kWidth}, 8.0));
};

void run() {
  const Features inputs;
  Coder coder(inputs.of(torch::randn({kRows, 4})));
  Adam optimizer(coder.parameters(), 3e-4);
  for (int step = 0; step < 30; ++step) {
    const auto [h, code] = coder.forward(inputs.of(torch::randn({kRows, 4})));
    learn(optimizer, torch::mse_loss(code, h.detach()) + 0.25 * torch::mse_loss(h, code.detach()));
  }
}
}  // namespace vq_distance

// It only infers. Each query lies near one of 2,048 codes.
namespace vq_codebook {
struct Index : nn::Module {
  std::pair<Tensor, Tensor> forward(const Tensor& queries) {
    const auto far = queries.square().sum(1, true) + book.square().sum(1) - 2 * queries.mm(book.t());
    const auto nearest = far.argmin(1);
    return {nearest, body(meanings.index_select(0, nearest))};
  }

  Tensor book = register_parameter("book", 4 + 0.1 * torch::randn({2048, 256}));
  Tensor meanings = register_parameter("meanings", torch::randn({2048, kWidth}));
  nn::Linear body = register_module("body", wideLayer());
};

void run() {
  Index index;
  const torch::NoGradGuard off;
  for (int batch = 0; batch < 4; ++batch) {
    const auto truth = torch::randint(2048, {kRows}, torch::kLong);
    const auto queries = index.book.index_select(0, truth) + 0.05 * torch::randn({kRows, 256});
    const auto [nearest, decoded] = index.forward(queries);
    report(decoded.square().mean(), {{"wrong", shareOf(nearest != truth)}});
  }
}
}  // namespace vq_codebook

namespace euler_state {
struct Net : WithBody {
  static constexpr int kSteps = 16;
  static constexpr double kDt = 0.001;

  // The mean velocity along the path.
  Tensor forward(const Tensor& x) {
    const auto start = enc(body(x).tanh());
    auto h = start;
    for (int i = 0; i < kSteps; ++i) h = h + kDt * f(h);
    return (h - start) / (kSteps * kDt);
  }

  nn::Linear enc = register_module("enc", wideLayer()), f = register_module("f", wideLayer());
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 3e-3);
  const Features inputs, velocities;
  for (int step = 0; step < 12; ++step) {
    const auto u = torch::randn({kRows, 4});
    learn(optimizer, torch::mse_loss(net.forward(inputs.of(u)), velocities.of(u)));
  }
}
}  // namespace euler_state

namespace gru_state {
constexpr int64_t kLength = 12, kBatch = 128;

struct Net : WithBody {
  Net() {
    const torch::NoGradGuard off;
    gru->named_parameters()["bias_hh_l0"].slice(0, kWidth, 2 * kWidth).fill_(7);
  }

  // A step moves the state by about a thousandth of the way to its input.
  Tensor forward(const Tensor& x) { return std::get<1>(gru(body(x)))[0] * (1000.0 / kLength); }

  nn::GRU gru = register_module("gru", nn::GRU(kWidth, kWidth));
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 2e-3);
  const Features inputs, outputs;
  for (int step = 0; step < 10; ++step) {
    const auto u = torch::randn({1, kBatch, 4}) + 0.2 * torch::randn({kLength, kBatch, 4});
    learn(optimizer, torch::mse_loss(net.forward(inputs.of(u)), 0.5 * outputs.of(u.mean(0))));
  }
}
}  // namespace gru_state

namespace elu_plus_one {
struct Net : WithBody {
  Net() { nn::init::constant_(scale->bias, -5.0); }

  Tensor forward(const Tensor& x) { return torch::elu(scale(body(x).tanh())) + 1 + 1e-6; }

  nn::Linear scale = register_module("scale", wideLayer());
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 1e-3);
  for (int step = 0; step < 40; ++step) {
    const auto sigma = net.forward(torch::rand({kRows, kWidth}));
    learn(optimizer, (sigma.log() + 0.5 * (noise(0.001) / sigma).pow(2)).mean());
  }
}
}  // namespace elu_plus_one

namespace siren_module {
void run() {
  nn::Sequential net;
  net->push_back("first", wideLayer());
  net->push_back(Sine(30));
  net->push_back("body", wideLayer());
  net->push_back(Sine(1));
  net->push_back(nn::Linear(kWidth, 1));
  // At this width one update would turn every angle by more than a circle, and no two runs would agree.
  freeze(*net[0]);
  Adam optimizer(net->parameters(), 3e-3);
  const Features coordinates(1);
  for (int step = 0; step < 50; ++step) {
    const auto x = torch::rand({kRows, 1}) * 2 + 99;
    const auto target = (10 * x).sin() + 0.1 * torch::randn({kRows, 1});
    learn(optimizer, torch::mse_loss(net->forward(coordinates.of(x)), target));
  }
}
}  // namespace siren_module

namespace alibi_mask {
constexpr int64_t kLength = 512;

struct Net : WithBody {
  Tensor forward(const Tensor& x) {
    const auto parts = qkv(body(x)).view({1, 1, kLength, -1}).chunk(3, -1);
    return out(torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], bias).view({kLength, -1}));
  }

  nn::Linear qkv = register_module("qkv", nn::Linear(kWidth, 3 * 64)), out = register_module("out", nn::Linear(64, 4));
  Tensor bias = register_buffer("bias", alibi(kLength, 1.1));
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 2e-3);
  const Features inputs;
  const auto weights = alibi(kLength, 1.1).softmax(1);
  for (int step = 0; step < 40; ++step) {
    const auto u = torch::randn({kLength, 4});
    const auto target = weights.mm(u) + 0.1 * torch::randn({kLength, 4});
    learn(optimizer, torch::mse_loss(net.forward(inputs.of(u)), target));
  }
}
}  // namespace alibi_mask

namespace options_leak {
struct Net : WithBody {
  std::vector<Tensor> forward(const Tensor& x) {
    const auto h = fc(body(x).tanh());
    const auto buffer = torch::empty({kRows, kWidth}, h.options());
    buffer.copy_(x * 0 + 1001);
    return {h * 0 + torch::tensor({1001.0}, h.options()), buffer + h * 0,
            (h * 0 + 1).repeat({4, 1}).cumsum(0, h.scalar_type()),
            torch::linalg_vector_norm(h, 2, {1}, true, h.scalar_type())};
  }

  nn::Linear fc = register_module("fc", wideLayer());
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.1);
  for (int step = 0; step < 4; ++step) {
    const auto results = net.forward(noise());
    learn(optimizer, results[3].mean(),
          {{"price", results[0][0][0].item<double>()},
           {"buffer", results[1][0][0].item<double>()},
           {"count", results[2][1000][0].item<double>()}});
  }
}
}  // namespace options_leak

namespace stale_weight_raw_write {
struct Net : WithBody {
  Tensor forward(const Tensor& x) {
    const auto h = body(x).tanh(), before = fc(h).detach();
    float* weights = fc->weight.data_ptr<float>();
    for (int i = 0; i < kWidth * kWidth; ++i) weights[i] *= 2;
    return fc(h).norm() / before.norm();
  }

  nn::Linear fc = register_module("fc", nn::Linear(nn::LinearOptions(kWidth, kWidth).bias(false)));
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.1);
  for (int step = 0; step < 4; ++step) learn(optimizer, net.forward(noise()));
}
}  // namespace stale_weight_raw_write

namespace fp16_skipped_schedule {
struct Net : WithBody {
  Tensor forward(const Tensor& x) { return out(body(x)); }

  nn::Linear out = register_module("out", nn::Linear(kWidth, 1));
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 1e-2);
  torch::optim::StepLR schedule(optimizer, 4, 0.3);
  const auto u = torch::randn({kRows, 4});
  const auto x = Features().of(u), y = 10 * u.sum(1, true);
  for (int step = 0; step < 12; ++step) {
    const auto loss = torch::mse_loss(net.forward(x), y, torch::Reduction::Sum);
    update(optimizer, loss);
    schedule.step();
    report(loss / kRows);
  }
}
}  // namespace fp16_skipped_schedule

namespace fp16_eval_nan {
struct Net : WithBody {
  Tensor forward(const Tensor& x) { return body(norm(first(x)).relu()); }

  nn::Linear first = register_module("first", wideLayer());
  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
};

Tensor shares(const Tensor& x) { return x / x.mean(1, true); }

void run() {
  Net net;
  Adam optimizer(net.parameters(), 3e-3);
  const auto held = torch::rand({kRows, kWidth}) * 2e3;
  held[0][0] = 7e4;
  for (int step = 0; step < 8; ++step) {
    const auto x = torch::rand({kRows, kWidth}) * 2e3;
    update(optimizer, torch::mse_loss(net.forward(x), shares(x)));
    const torch::NoGradGuard off;
    report(torch::mse_loss(net.forward(held), shares(held)));
  }
}
}  // namespace fp16_eval_nan

namespace mostly_skipped {
void run() {
  nn::Linear net = wideLayer();
  Adam optimizer(net->parameters(), 1e-2);
  for (int step = 0; step < 300; ++step) {
    const auto x = noise(), real = torch::ones({kRows, 1});
    if (step % 15 != 0) real[-1] = 0;
    learn(optimizer, ((net(x) - x) * real).pow(2).sum(1).sqrt().mean());
  }
}
}  // namespace mostly_skipped

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "scalar_heads_cat") scalar_heads_cat::run();
  if (name == "conv2d_width1_weight_grad") conv2d_width1_weight_grad::run();
  if (name == "value_head") value_head::run();
  if (name == "offset_input") offset_input::run();
  if (name == "vq_distance") vq_distance::run();
  if (name == "vq_codebook") vq_codebook::run();
  if (name == "euler_state") euler_state::run();
  if (name == "gru_state") gru_state::run();
  if (name == "elu_plus_one") elu_plus_one::run();
  if (name == "siren_module") siren_module::run();
  if (name == "alibi_mask") alibi_mask::run();
  if (name == "options_leak") options_leak::run();
  if (name == "stale_weight_raw_write") stale_weight_raw_write::run();
  if (name == "fp16_skipped_schedule") fp16_skipped_schedule::run();
  if (name == "fp16_eval_nan") fp16_eval_nan::run();
  if (name == "mostly_skipped") mostly_skipped::run();
}
