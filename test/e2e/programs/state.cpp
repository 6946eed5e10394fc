// Plain fp32 programs whose meaning a config, a rank count or a resume could change.
#include <sys/resource.h>
#include <torch/torch.h>

#include <cstdio>
#include <filesystem>
#include <fstream>

namespace nn = torch::nn;
using torch::Tensor;

double peak_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

struct Rows : torch::data::Dataset<Rows> {
  explicit Rows(Tensor all) : x(std::move(all)) {}
  torch::data::Example<> get(size_t index) override { return {x[index], x[index]}; }
  std::optional<size_t> size() const override { return x.size(0); }

  Tensor x;
};

// The trained change is far below the spacing of bf16 at the frozen weights.
namespace lora_merge {
struct Lora : nn::Module {
  Tensor forward(const Tensor& x) { return x.mm(w.t()) + x.mm(a.t()).mm(b.t()); }
  void merge() {
    const torch::NoGradGuard no_grad;
    w.add_(b.mm(a));
  }

  Tensor w = register_parameter("w", torch::randn({64, 64}) * 0.2, false);
  Tensor a = register_parameter("a", torch::randn({8, 64}) * 0.02), b = register_parameter("b", torch::zeros({64, 8}));
};

void run() {
  const auto model = std::make_shared<Lora>();
  torch::optim::AdamW optimizer(model->parameters(), 2e-4);
  for (int step = 0; step < 20; ++step) {
    optimizer.zero_grad();
    model->forward(torch::randn({16, 64})).square().mean().backward();
    optimizer.step();
  }
  const torch::NoGradGuard no_grad;
  const auto before = model->w.clone(), change = model->b.to(torch::kDouble).mm(model->a.to(torch::kDouble));
  model->merge();
  std::printf("error %g\n", ((model->w - before - change).norm() / change.norm()).item<double>());
}
}  // namespace lora_merge

namespace momentum_encoder {
struct Net : nn::Module {
  Net() {
    for (auto& parameter : key->parameters()) parameter.set_requires_grad(false);
  }
  void follow() {
    const torch::NoGradGuard no_grad;
    auto from = query->parameters(), to = key->parameters();
    for (size_t i = 0; i < to.size(); ++i) to[i].copy_(to[i] * 0.999 + from[i] * 0.001);
  }
  std::pair<Tensor, Tensor> forward(const Tensor& x) {
    follow();
    return {query(x), key(x)};
  }

  nn::Linear query = register_module("query", nn::Linear(16, 16)), key = register_module("key", nn::Linear(16, 16));
};

void run() {
  const auto net = std::make_shared<Net>();
  torch::optim::Adam optimizer(net->parameters(), 1e-2);
  for (int step = 0; step < 1500; ++step) {
    const auto x = torch::randn({16, 16});
    auto [q, k] = net->forward(x);
    optimizer.zero_grad();
    torch::mse_loss(q, x).backward();
    optimizer.step();
    std::printf("loss %g\n", torch::mse_loss(k, q).item<double>());
  }
}
}  // namespace momentum_encoder

// The argument is the batch size.
namespace ema_codebook {
struct Net : nn::Module {
  Tensor forward(const Tensor& x) {
    const auto hot = torch::one_hot((x.unsqueeze(1) - codes).pow(2).sum(2).argmin(1), 32).to(torch::kFloat);
    if (is_training()) {
      counts.mul_(0.99).add_(hot.sum(0).unsqueeze(1), 0.01);
      sums.mul_(0.99).add_((hot.unsqueeze(2) * x.unsqueeze(1)).sum(0), 0.01);
      codes.copy_(sums / (counts + 1e-5));
    }
    return decode(hot);
  }

  Tensor codes = register_buffer("codes", 0.01 * torch::randn({32, 4})), sums = register_buffer("sums", codes.clone());
  Tensor counts = register_buffer("counts", torch::ones({32, 1}));
  nn::Linear decode = register_module("decode", nn::Linear(32, 4));
};

void run(int batch_size) {
  const auto all = torch::randn({1024, 4});
  auto loader = torch::data::make_data_loader(Rows(all).map(torch::data::transforms::Stack<>()), batch_size);
  const auto net = std::make_shared<Net>();
  torch::optim::Adam optimizer(net->parameters(), 1e-2);
  for (int epoch = 0; epoch < 30; ++epoch) {
    for (auto& batch : *loader) {
      optimizer.zero_grad();
      torch::mse_loss(net->forward(batch.data), batch.target).backward();
      optimizer.step();
    }
  }
  const torch::NoGradGuard no_grad;
  net->eval();
  std::printf("loss %g\n", torch::mse_loss(net->forward(all), all).item<double>());
}
}  // namespace ema_codebook

namespace noise {
void run() {
  auto loader = torch::data::make_data_loader(Rows(torch::randn({256, 8})).map(torch::data::transforms::Stack<>()), 16);
  nn::Sequential net(nn::Linear(8, 32), nn::Dropout(0.1), nn::ReLU(), nn::Linear(32, 8));
  torch::optim::Adam optimizer(net->parameters(), 1e-2);
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (auto& batch : *loader) {
      const auto added = torch::randn_like(batch.data);
      optimizer.zero_grad();
      torch::mse_loss(net->forward(batch.data + added), added).backward();
      optimizer.step();
      std::printf("noise %.9g\n", added.sum().item<double>());
    }
  }
}
}  // namespace noise

// It trains up to the step in its argument, from its own files if they are there.
namespace resume {
void run(int stop) {
  nn::Linear net(16, 1);
  torch::optim::Adam optimizer(net->parameters(), 0.1);
  auto done = torch::zeros({}, torch::kLong);
  if (std::filesystem::exists("net.pt")) {
    torch::load(net, "net.pt");
    torch::load(optimizer, "optimizer.pt");
    torch::load(done, "done.pt");
  }
  for (int step = done.item<int>(); step < stop; ++step) {
    torch::manual_seed(step);
    const auto x = torch::randn({16, 16});
    optimizer.zero_grad();
    torch::mse_loss(net(x), x.sum(1, true) + torch::randn({16, 1})).backward();
    optimizer.step();
    std::printf("loss %.9g\n", (net->weight - 1).pow(2).sum().item<double>());
  }
  torch::save(net, "net.pt");
  torch::save(optimizer, "optimizer.pt");
  torch::save(torch::tensor(stop), "done.pt");
}
}  // namespace resume

namespace export_by_pointer {
void run() {
  nn::Linear model(8, 8);
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    model(torch::randn({4, 8})).square().mean().backward();
    optimizer.step();
  }
  std::ofstream out("weights.bin", std::ios::binary);
  for (auto& parameter : model->parameters()) {
    const auto host = parameter.detach().cpu().contiguous();
    out.write(reinterpret_cast<const char*>(host.data_ptr<float>()), host.numel() * 4);
  }
}
}  // namespace export_by_pointer

// With an argument of 1, the weights fit bf16.
namespace frozen {
double resident_mib() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages / 256;
}

void run(bool fits_bf16) {
  const double before = resident_mib();
  nn::Sequential model;
  for (int i = 0; i < 24; ++i) model->push_back(nn::Linear(2048, 2048));
  auto all = model->parameters();
  for (size_t i = 0; i < all.size(); ++i) {
    all[i].set_requires_grad(i == 1);
    if (fits_bf16 && i != 1) all[i].view(torch::kInt).bitwise_and_(-65536);
  }
  torch::optim::AdamW optimizer(std::vector<Tensor>{all[1]}, 1e-3);
  double held = 0, last = 0;
  for (int step = 0; step < 4; ++step) {
    optimizer.zero_grad();
    const auto loss = model->forward(torch::randn({16, 2048})).square().mean();
    held = resident_mib() - before;
    loss.backward();
    optimizer.step();
    last = loss.item<double>();
  }
  std::printf("loss %g held %g peak %g\n", last, held, peak_mib() - before);
}
}  // namespace frozen

int main(int argc, char** argv) {
  const std::string name = argv[1];
  const int number = argc > 2 ? std::stoi(argv[2]) : 0;
  torch::manual_seed(0);
  if (name == "lora_merge") lora_merge::run();
  if (name == "momentum_encoder") momentum_encoder::run();
  if (name == "ema_codebook") ema_codebook::run(number);
  if (name == "noise") noise::run();
  if (name == "resume") resume::run(number);
  if (name == "export_by_pointer") export_by_pointer::run();
  if (name == "frozen") frozen::run(number == 1);
}
