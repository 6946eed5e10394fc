// Small ordinary programs that go wrong, with no message, if every product runs in 16 bits.
#include "parts.h"

// The backward of cat hands each head a strided column, for which LibTorch's bf16 mm is wrong.
namespace scalar_heads_cat {
struct Net : nn::Module {
  Tensor forward(const Tensor& x) { return torch::cat({a(x), b(x)}, 1); }

  nn::Linear a = register_module("a", nn::Linear(128, 1)), b = register_module("b", nn::Linear(128, 1));
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.1);
  const auto truth = torch::randn({128, 2}) / 11;
  for (int step = 0; step < 200; ++step) {
    const auto x = torch::randn({256, 128});
    const auto y = x.mm(truth);
    learn(optimizer, torch::mse_loss(net.forward(x), y));
  }
}
}  // namespace scalar_heads_cat

// LibTorch's bf16 convolution leaves the gradient of taps that see only padding uninitialised.
namespace conv2d_width1_weight_grad {
void run() {
  nn::Conv2d conv(nn::Conv2dOptions(32, 64, 3).stride(2).padding(1));
  SGD optimizer(conv->parameters(), 0.01);
  for (int step = 0; step < 10; ++step) {
    const auto loss = (conv(torch::randn({16, 32, 9, 1})) - 1).pow(2).mean();
    update(optimizer, loss);
    report(loss, {{"stray", strayGradient(conv->weight)}});
  }
}
}  // namespace conv2d_width1_weight_grad

// Q-values near 100, where bf16 has steps of 0.5, for actions that differ by about 0.2.
namespace value_head {
void run() {
  nn::Linear head(64, 4);
  nn::Sequential q(nn::Linear(4, 64), nn::ReLU(), head);
  nn::init::constant_(head->bias, 100.0);
  Adam optimizer(q->parameters(), 1e-3);
  for (int step = 0; step < 600; ++step) {
    const auto state = torch::randn({256, 4});
    const auto target = 100 + 0.2 * state;
    const auto values = q->forward(state);
    learn(optimizer, torch::mse_loss(values, target), {{"wrong", shareOf(values.argmax(1) != target.argmax(1))}});
  }
}
}  // namespace value_head

// Latitude and longitude inside one city. Only the norm after the first layer removes their offset.
namespace offset_input {
void run() {
  nn::Sequential net(nn::Linear(2, 32), nn::BatchNorm1d(32), nn::ReLU(), nn::Linear(32, 1));
  Adam optimizer(net->parameters(), 1e-2);
  for (int step = 0; step < 300; ++step) {
    const auto u = torch::rand({256, 2}) * 2 - 1;
    const auto place = torch::tensor({40.75f, -73.98f}) + 0.1 * u;
    learn(optimizer, torch::mse_loss(net->forward(place), 2 * u.abs().sum(1, true)));
  }
}
}  // namespace offset_input

// The product cancels against the squared norms, and what is left chooses the code.
namespace vq_distance {
struct Coder : nn::Module {
  std::tuple<Tensor, Tensor, Tensor> forward(const Tensor& x) {
    const auto h = in(x);
    const auto far = h.square().sum(1, true) + book.square().sum(1) - 2 * h.mm(book.t());
    const auto code = book.index_select(0, far.argmin(1));
    return {out(h + (code - h).detach()), h, code};
  }

  nn::Linear in = register_module("in", nn::Linear(4, 16)), out = register_module("out", nn::Linear(16, 4));
  Tensor book = register_parameter("book", (((torch::rand({256, 1, 4}) + 4) * in->weight).sum(2) + in->bias).detach());
};

void run() {
  Coder coder;
  Adam optimizer(coder.parameters(), 1e-4);
  for (int step = 0; step < 100; ++step) {
    const auto [y, h, code] = coder.forward(torch::rand({256, 4}) + 4);
    learn(optimizer, torch::mse_loss(code, h.detach()) + 0.25 * torch::mse_loss(h, code.detach()));
  }
}
}  // namespace vq_distance

// A latent ODE learns a slow rotation. A 16-bit state would lose the steps.
namespace euler_state {
struct Net : nn::Module {
  Tensor forward(const Tensor& x) {
    auto h = enc(x);
    std::vector<Tensor> path;
    for (int i = 0; i < 200; ++i) {
      if (i % 50 == 0) path.push_back(h);
      h = h + 0.005 * f(h);
    }
    return torch::stack(path, 1);
  }

  nn::Linear enc = register_module("enc", nn::Linear(2, 2)), f = register_module("f", nn::Linear(2, 2));
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 3e-2);
  for (int step = 0; step < 200; ++step) {
    const auto x = torch::randn({64, 2});
    const auto angle = torch::arange(4, torch::kFloat).view({1, 4, 1}) * 0.1;
    const auto turned = x.flip(1) * torch::tensor({-1.f, 1.f});
    const auto target = x.unsqueeze(1) * angle.cos() + turned.unsqueeze(1) * angle.sin();
    learn(optimizer, torch::mse_loss(net.forward(x), target));
  }
}
}  // namespace euler_state

// A GRU with long-memory gates reports the mean of 800 inputs.
namespace gru_state {
struct Net : nn::Module {
  Net() {
    const torch::NoGradGuard off;
    gru->named_parameters()["bias_hh_l0"].slice(0, 8, 16).fill_(7);
  }

  Tensor forward(const Tensor& x) { return out(std::get<1>(gru(x))[0]); }

  nn::GRU gru = register_module("gru", nn::GRU(1, 8));
  nn::Linear out = register_module("out", nn::Linear(8, 1));
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 2e-2);
  for (int step = 0; step < 120; ++step) {
    const auto x = torch::randn({1, 16, 1}) * 0.5 + 0.2 * torch::randn({800, 16, 1});
    learn(optimizer, torch::mse_loss(net.forward(x), x.mean(0)));
  }
}
}  // namespace gru_state

// In bf16, elu(h) + 1 is a multiple of 1/256, and this scale must reach 0.001.
namespace elu_plus_one {
struct Net : nn::Module {
  Tensor forward(const Tensor& x) { return torch::elu(scale(x)) + 1 + 1e-6; }

  nn::Linear scale = register_module("scale", nn::Linear(4, 1));
};

void run() {
  Net net;
  Adam optimizer(net.parameters(), 0.02);
  for (int step = 0; step < 600; ++step) {
    const auto x = torch::rand({256, 4}), error = 0.001 * torch::randn({256, 1});
    const auto sigma = net.forward(x);
    learn(optimizer, (sigma.log() + 0.5 * (error / sigma).pow(2)).mean());
  }
}
}  // namespace elu_plus_one

// The sine is a module of its own, so no function shows that a product gives angles.
namespace siren_module {
void run() {
  nn::Sequential net(nn::Linear(1, 128), Sine(300), nn::Linear(128, 64), Sine(1), nn::Linear(64, 1));
  Adam optimizer(net->parameters(), 1e-3);
  for (int step = 0; step < 500; ++step) {
    const auto x = torch::randint(4096, {256, 1}).to(torch::kFloat) / 2048 - 1;
    learn(optimizer, torch::mse_loss(net->forward(x), (200 * x).sin()));
  }
}
}  // namespace siren_module

// Rounding the bias would merge neighbouring positions. The task is a decaying mean of the past.
namespace alibi_mask {
struct Net : nn::Module {
  explicit Net(const Tensor& mask) : bias(register_buffer("bias", mask)) {}

  Tensor forward(const Tensor& x) {
    const auto parts = qkv(x).unsqueeze(1).chunk(3, -1);
    return out(torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], bias).squeeze(1));
  }

  nn::Linear qkv = register_module("qkv", nn::Linear(4, 24)), out = register_module("out", nn::Linear(8, 4));
  Tensor bias;
};

void run() {
  const auto mask = alibi(1024, 0.5), weights = mask.softmax(1);
  Net net(mask);
  Adam optimizer(net.parameters(), 2e-2);
  for (int step = 0; step < 100; ++step) {
    const auto x = torch::randn({1, 1024, 4});
    learn(optimizer, torch::mse_loss(net.forward(x), weights.matmul(x)));
  }
}
}  // namespace alibi_mask

// Tensors that take their type from an activation must hold 1001, which bf16 cannot.
namespace options_leak {
struct Net : nn::Module {
  Tensor prices(const Tensor& x) {
    const auto h = fc(x);
    return h * 0 + torch::tensor({1001.0, 1002.0}, h.options());
  }

  Tensor buffer(const Tensor& x) {
    const auto h = fc(x);
    const auto out = torch::empty({4, 2}, h.options());
    out.copy_(x.slice(1, 0, 2) * 0 + 1001);
    return out + h * 0;
  }

  Tensor running(const Tensor& x) {
    const auto h = fc(x);
    return (h * 0 + 1).repeat({300, 1}).cumsum(0, h.scalar_type());
  }

  Tensor length(const Tensor& x) {
    const auto h = fc(x);
    return torch::linalg_vector_norm(h, 2, {1}, true, h.scalar_type());
  }

  nn::Linear fc = register_module("fc", nn::Linear(8, 2));
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.1);
  const auto x = torch::randn({4, 8});
  const auto a = net.prices(x)[0][0], b = net.buffer(x)[0][0], c = net.running(x)[1000][0];
  learn(optimizer, a + b + c + net.length(x).sum(),
        {{"price", a.item<double>()}, {"buffer", b.item<double>()}, {"count", c.item<double>()}});
}
}  // namespace options_leak

// A write through a pointer, between two uses of a weight, leaves its version as it was.
namespace stale_weight_raw_write {
struct Net : nn::Module {
  Tensor forward(const Tensor& x) {
    const auto before = fc(x).detach();
    float* weights = fc->weight.data_ptr<float>();
    for (int i = 0; i < 64; ++i) weights[i] *= 2;
    return fc(x).norm() / before.norm();
  }

  nn::Linear fc = register_module("fc", nn::Linear(nn::LinearOptions(8, 8).bias(false)));
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.1);
  learn(optimizer, net.forward(torch::randn({4, 8})));
}
}  // namespace stale_weight_raw_write

// Steps that fp16 skipped in search of a loss scale would be those with the highest rate.
namespace fp16_skipped_schedule {
void run() {
  nn::Linear net(4, 1);
  Adam optimizer(net->parameters(), 1.0);
  torch::optim::StepLR schedule(optimizer, 10, 0.3);
  const auto x = torch::randn({512, 4});
  const auto y = 10 * x.sum(1, true);
  for (int step = 0; step < 50; ++step) {
    const auto loss = torch::mse_loss(net(x), y, torch::Reduction::Sum);
    update(optimizer, loss);
    schedule.step();
    report(loss / 512);
  }
}
}  // namespace fp16_skipped_schedule

// One held-out amount is beyond fp16's range.
namespace fp16_eval_nan {
Tensor share(const Tensor& x) { return x.slice(1, 0, 1) / x.sum(1, true); }

void run() {
  nn::Sequential net(nn::Linear(2, 16), nn::LayerNorm(nn::LayerNormOptions({16})), nn::ReLU(), nn::Linear(16, 1));
  Adam optimizer(net->parameters(), 1e-2);
  const auto held = torch::rand({64, 2}) * 2e3;
  held[0][0] = 7e4;
  for (int step = 0; step < 100; ++step) {
    const auto x = torch::rand({32, 2}) * 2e3;
    update(optimizer, torch::mse_loss(net->forward(x), share(x)));
    const torch::NoGradGuard off;
    report(torch::mse_loss(net->forward(held), share(held)));
  }
}
}  // namespace fp16_eval_nan

// The program's own bug: a padding row gives sqrt(0), and so a NaN gradient, in 14 batches of 15.
namespace mostly_skipped {
void run() {
  nn::Linear net(4, 2);
  Adam optimizer(net->parameters(), 1e-2);
  for (int step = 0; step < 300; ++step) {
    const auto x = torch::randn({16, 4}), real = torch::ones({16, 1});
    if (step % 15 != 0) real[15] = 0;
    learn(optimizer, ((net(x) - x.slice(1, 0, 2)) * real).pow(2).sum(1).sqrt().mean());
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
