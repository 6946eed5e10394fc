// Ways to train, to save and to fail that an audit must cope with. No case sets a seed.
#include <mezzo/mezzo.h>
#include <torch/torch.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <random>
#include <string>

namespace {

using torch::nn::Linear;
using torch::nn::Sequential;

Sequential make_model() {
  Sequential model(Linear(8, 32), torch::nn::GELU(), Linear(32, 4));
  mezzo::attach(model);
  return model;
}

torch::Tensor loss_of(Sequential& model, const torch::Tensor& x = torch::randn({32, 8})) {
  return torch::mse_loss(mezzo::autocast([&] { return model->forward(x); }), x.slice(1, 4));
}

/// Calls `after(model, step)` after each step, until that returns false.
void train(const std::function<bool(Sequential&, int)>& after, double weight = 1) {
  Sequential model = make_model();
  torch::optim::SGD optimizer(model->parameters(), 0.3 / weight);
  int step = 0;
  do {
    optimizer.zero_grad();
    mezzo::backward(loss_of(model) * weight);
    mezzo::step(optimizer);
  } while (after(model, ++step));
}

bool go_on(Sequential& /*model*/, int /*step*/) { return true; }

bool save_and_load(Sequential& model, int /*step*/) {
  Sequential copy = make_model();
  mezzo::save(model, "model.pt");
  mezzo::load(copy, "model.pt");
  TORCH_CHECK(copy->parameters()[0].equal(model->parameters()[0]));
  return true;
}

bool rotate(Sequential& model, int /*step*/) {
  namespace fs = std::filesystem;
  fs::rename("model.pt", "previous.pt");
  mezzo::save(model, "draft.pt");
  fs::rename("draft.pt", "model.pt");
  fs::copy_file("model.pt", "best.pt", fs::copy_options::overwrite_existing);
  fs::remove_all("oldest");
  fs::remove("latest");
  fs::create_symlink("previous.pt", "latest");
  {
    std::ofstream stream("stream.pt", std::ios::binary);
    mezzo::save(model, stream);
  }
  torch::save(model, "plain.pt");
  for (const char* path : {"model.pt", "best.pt", "stream.pt", "plain.pt"}) {
    Sequential copy = make_model();
    torch::load(copy, path);
    TORCH_CHECK(copy->parameters()[0].equal(model->parameters()[0]), path);
  }
  std::ofstream("scratch") << "its own";
  return fs::remove("scratch");
}

bool keep_logs(Sequential& model, int step) {
  namespace fs = std::filesystem;
  std::ofstream("log.txt", std::ios::app) << "new\n";
  TORCH_CHECK(fs::file_size("log.txt") == uintmax_t{4} * (step + 1));
  const fs::path folder = fs::path("runs") / std::to_string(step);
  fs::create_directories(folder);
  torch::save(model, folder / "model.pt");
  fs::remove_all(fs::path("runs") / std::to_string(step - 2));
  TORCH_CHECK(std::distance(fs::recursive_directory_iterator("runs"), {}) == 2L * std::min(step, 2));
  return true;
}

void load_and_train() {
  torch::ones({64 << 20});
  train(go_on);
}

void two_optimizers() {
  Sequential first = make_model(), second = make_model();
  torch::optim::Adam adam(first->parameters(), 1e-3);
  torch::optim::SGD sgd(second->parameters(), 0.1);
  while (true) {
    adam.zero_grad();
    sgd.zero_grad();
    mezzo::backward(loss_of(first) + loss_of(second));
    mezzo::step(adam, mezzo::MaxNorm(0.01));
    mezzo::step(sgd);
  }
}

void closure() {
  Sequential model = make_model();
  // LBFGS divides by differences of gradients, which magnifies rounding. Short steps keep the runs together.
  torch::optim::LBFGS optimizer(model->parameters(), torch::optim::LBFGSOptions(0.02).max_iter(2).history_size(1));
  const auto x = torch::randn({64, 8});
  while (true) {
    mezzo::step(optimizer, [&] {
      optimizer.zero_grad();
      auto loss = loss_of(model, x);
      mezzo::backward(loss);
      return loss;
    });
  }
}

void by_hand(bool uses_grad) {
  Sequential model = make_model();
  const auto parameters = model->parameters();
  while (true) {
    model->zero_grad();
    std::vector<torch::Tensor> gradients;
    if (uses_grad) {
      gradients = mezzo::grad({loss_of(model)}, parameters);
    } else {
      mezzo::checked_backward(loss_of(model));
      for (const auto& each : parameters) gradients.push_back(each.grad());
    }
    for (size_t i = 0; i < parameters.size(); ++i) parameters[i].data().sub_(0.1 * gradients[i]);
  }
}

void casts() {
  Sequential model = make_model();
  mezzo::lower_weights(model);
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  while (true) {
    const auto x = torch::randn({32, 8});
    optimizer.zero_grad();
    mezzo::backward(torch::mse_loss(mezzo::upcast(model->forward(mezzo::lower(x))), x.slice(1, 4)));
    mezzo::step(optimizer);
  }
}

void recomputed() {
  Sequential model = make_model();
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  while (true) {
    const auto x = torch::randn({32, 8});
    optimizer.zero_grad();
    const auto y = mezzo::autocast([&] { return mezzo::checkpoint(model, x); });
    mezzo::backward(torch::mse_loss(y, x.slice(1, 4)));
    mezzo::step(optimizer);
  }
}

void engine() {
  Sequential model(Linear(8, 32), torch::nn::GELU(), Linear(32, 4));
  auto engine = mezzo::initialize(model, "ds_config.json");  // region: engine
  while (true) {
    const auto x = torch::randn({32, 8});
    engine.backward(torch::mse_loss(engine.forward(x), x.slice(1, 4)) * 100);
    engine.step();
    engine.save_checkpoint("checkpoints");
    engine.export_weights("model.pt");
    TORCH_CHECK(mezzo::has_checkpoint("checkpoints"));
    engine.load_checkpoint("checkpoints");
  }
}

// Gradients of the input come before the first update, and are no steps.
void adversarial() {
  Sequential model = make_model();
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  while (true) {
    auto x = torch::randn({32, 8});
    for (int i = 0; i < 10; ++i) {
      x.requires_grad_();
      x = (x + 0.01 * mezzo::grad({loss_of(model, x)}, {x})[0]).detach();
    }
    optimizer.zero_grad();
    mezzo::backward(loss_of(model, x));
    mezzo::step(optimizer);
  }
}

/// Trains on `change(loss, step)`.
void train_on(const std::function<torch::Tensor(torch::Tensor, int)>& change) {
  Sequential model = make_model();
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  for (int step = 0;; ++step) {
    optimizer.zero_grad();
    mezzo::backward(change(loss_of(model), step));
    mezzo::step(optimizer);
  }
}

bool is_fp32() { return mezzo::precision() == mezzo::Precision::fp32; }

// These stand for causes that no trace can see.
torch::Tensor lose_a_loss(const torch::Tensor& loss, int step) { return is_fp32() || step != 5 ? loss : loss + NAN; }

torch::Tensor lose_gradients(const torch::Tensor& loss, int step) {
  if (!is_fp32() && step % 3 == 2) loss.register_hook([](const auto& seed) { return seed * NAN; });
  return loss;
}

torch::Tensor lose_first_gradients(const torch::Tensor& loss, int step) {
  if (!is_fp32() && step < 3) loss.register_hook([](const auto& seed) { return seed * NAN; });
  return loss;
}

torch::Tensor turn_gradients(const torch::Tensor& loss, int /*step*/) {
  return is_fp32() ? loss : 2 * loss.detach() - loss;
}

// With so small a gradient the weights hardly move, and the losses agree.
torch::Tensor turn_small_gradients(const torch::Tensor& loss, int step) {
  return loss.detach() + 0.01 * (turn_gradients(loss, step) - loss.detach());
}

void no_region() {
  Sequential model = make_model();
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  while (true) {
    mezzo::backward(model->forward(torch::randn({4, 8})).square().mean());
    mezzo::step(optimizer);
  }
}

// Only when the loss is small does the rounding of results near 8 matter.
void late_harm() {
  Linear layer(8, 4);
  torch::optim::SGD optimizer(layer->parameters(), 0.05);
  for (int step = 0; step < 400; ++step) {
    const auto x = torch::randn({32, 8});
    optimizer.zero_grad();
    mezzo::backward(torch::mse_loss(mezzo::autocast([&] { return layer(x); }), 8 + x.slice(1, 4)));
    mezzo::step(optimizer);
  }
}

void infer(double offset) {
  const torch::NoGradGuard no_grad;
  Linear layer(128, 128);
  layer->bias.fill_(offset);
  for (int call = 0; call < 5; ++call) mezzo::autocast([&] { return layer(torch::randn({256, 128})); });
}

bool fail_in(mezzo::Precision precision, int step) {
  TORCH_CHECK(step < 2 || mezzo::precision() != precision, "the planted crash");
  return true;
}

void hang() {
  make_model();
  std::ofstream("pid") << getpid();
  pause();
}

}  // namespace

int main(int /*argc*/, char** argv) {
  using mezzo::Precision;
  const std::map<std::string, std::function<void()>> cases{
      {"plain", [] { train(go_on); }},
      {"large_gradients", [] { train(go_on, /*weight=*/300); }},
      {"skips", [] { train_on(lose_first_gradients); }},
      {"short", [] { train([](Sequential&, int step) { return step < 4; }); }},
      {"saves", [] { train(save_and_load); }},
      {"rotates", [] { train(rotate); }},
      {"logs", [] { train(keep_logs); }},
      {"loads", load_and_train},
      {"two_optimizers", two_optimizers},
      {"closure", closure},
      {"checked_backward", [] { by_hand(false); }},
      {"grad", [] { by_hand(true); }},
      {"casts", casts},
      {"recomputed", recomputed},
      {"adversarial", adversarial},
      {"lost_loss", [] { train_on(lose_a_loss); }},
      {"lost_gradients", [] { train_on(lose_gradients); }},
      {"turned_gradients", [] { train_on(turn_gradients); }},
      {"small_turned_gradients", [] { train_on(turn_small_gradients); }},
      {"engine", engine},
      {"late_harm", late_harm},
      {"infers", [] { infer(0); }},
      {"infers_offset", [] { infer(200); }},
      {"no_region", no_region},
      {"no_step", [] { make_model(); }},
      {"hang", hang},
      {"nan", [] { train(go_on, /*weight=*/HUGE_VAL); }},
      {"crash", [] { train([](Sequential&, int step) { return fail_in(Precision::fp32, step); }); }},
      {"bf16_crash", [] { train([](Sequential&, int step) { return fail_in(Precision::bf16, step); }); }},
      {"own_seed", [] {
         torch::manual_seed(std::random_device()());
         train(go_on);
       }}};
  cases.at(argv[1])();
}
