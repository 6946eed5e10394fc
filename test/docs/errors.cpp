// Makes each mistake of docs/errors.md, and then its cure. Each attempt has a process of its own,
// since the precision is chosen once, and prints "== NAME mistake|cure" and what it has to say.
#include <mezzo/mezzo.h>
#include <sys/wait.h>
#include <torch/torch.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <sstream>
#include <vector>

namespace {

namespace nn = torch::nn;
using torch::Tensor;

struct Case {
  const char* name;
  std::function<void(bool cured)> run;
  const char* precision = "fp16";
};

Tensor floats(at::IntArrayRef shape) { return torch::rand(shape); }
Tensor halves(at::IntArrayRef shape) { return torch::rand(shape, torch::kHalf); }
Tensor indices() { return torch::arange(2); }

template <class Layer>
Layer halved(Layer layer) {
  layer->to(torch::kHalf);
  return layer;
}

Case needs_region(const char* name, const std::function<void()>& op) {
  return {name, [op](bool cured) { cured ? mezzo::autocast(op) : op(); }};
}

std::vector<Case> mixed_types() {
  return {
      needs_region("linear", [] { halved(nn::Linear(2, 2))(floats({2, 2})); }),
      needs_region("matmul", [] { floats({2, 2}).matmul(halves({2, 2})); }),
      needs_region("bmm", [] { halves({1, 2, 2}).bmm(floats({1, 2, 2})); }),
      needs_region("dot", [] { floats({2}).dot(halves({2})); }),
      needs_region("conv", [] { halved(nn::Conv2d(1, 1, 1))(floats({1, 1, 2, 2})); }),
      needs_region("norm", [] { halved(nn::LayerNorm(nn::LayerNormOptions({2})))(floats({2})); }),
      needs_region("lstm", [] { halved(nn::LSTM(2, 2))(floats({2, 2, 2})); }),
      needs_region("attention",
                   [] {
                     const Tensor keys = halves({1, 1, 2, 2});
                     torch::scaled_dot_product_attention(floats({1, 1, 2, 2}), keys, keys);
                   }),
      needs_region("index_add", [] { floats({2}).index_add_(0, indices(), halves({2})); }),
      needs_region("index_put", [] { floats({2}).index_put_({indices()}, halves({2})); }),
      needs_region("scatter", [] { floats({2}).scatter_(0, indices(), halves({2})); }),
      needs_region("bce", [] { torch::binary_cross_entropy(halves({2}), floats({2})); }),
      needs_region("mask", [] { halves({2}).masked_fill(indices() > 0, -1e9); }),
      needs_region("cdist", [] { torch::cdist(halves({2, 2}), halves({2, 2})); }),
      needs_region("inverse", [] { torch::linalg_inv(halves({2, 2})); }),
      needs_region("fft", [] { torch::fft::rfft(halves({2})); }),
  };
}

void loss_of_two_types(bool cured) {
  const Tensor prediction = halves({2}).requires_grad_();
  torch::mse_loss(cured ? mezzo::upcast(prediction) : prediction, floats({2})).backward();
}

void typed_pointer(bool cured) {
  mezzo::autocast([&] {
    const Tensor hidden = nn::Linear(2, 2)(floats({2, 2}));
    (cured ? mezzo::upcast(hidden) : hidden).data_ptr<float>();
  });
}

void double_input(bool cured) {
  const Tensor input = torch::rand({2, 2}, torch::kDouble);
  nn::Linear(2, 2)(cured ? input.to(torch::kFloat) : input);
}

Tensor lowered_indices(bool cured) {
  return cured ? mezzo::lower(indices()) : indices().to(torch::kHalf);
}

void lowered_labels(bool cured) {
  torch::cross_entropy_loss(floats({2, 2}), lowered_indices(cured));
}

void lowered_tokens(bool cured) { nn::Embedding(2, 2)(lowered_indices(cured)); }

Tensor loss_of(nn::Linear& layer, double input_size = 1) {
  return mezzo::autocast([&] { return layer(input_size * floats({2, 2})); }).mean();
}

void train(nn::Linear layer, double input_size = 1) {
  torch::optim::SGD optimizer(layer->parameters(), 0.1);
  mezzo::attach(layer);
  for (int step = 0; step < 30; ++step) {
    optimizer.zero_grad();
    mezzo::backward(loss_of(layer, input_size));
    mezzo::step(optimizer);
  }
}

void huge_input(bool cured) {
  if (cured) setenv("MEZZO_PRECISION", "bf16", 1);
  train(nn::Linear(2, 2), 1e6);
}

void nan_input(bool cured) { train(nn::Linear(2, 2), cured ? 1 : NAN); }

void nan_input_with_no_step(bool cured) {
  nn::Linear layer(2, 2);
  for (int pass = 0; pass < 30; ++pass) mezzo::checked_backward(loss_of(layer, cured ? 1 : NAN));
}

void no_master(bool cured) {
  nn::Linear layer(2, 2);
  cured ? mezzo::lower_weights(layer, torch::kHalf) : layer->to(torch::kHalf);
  train(layer);
}

void plain_backward(bool cured) {
  nn::Linear layer(2, 2);
  cured ? mezzo::backward(loss_of(layer)) : loss_of(layer).backward();
}

void misspelt_precision(bool cured) {
  setenv("MEZZO_PRECISION", cured ? "fp16" : "half", 1);
  mezzo::precision();
}

/// One rank shards only if it offloads.
void with_shards(const std::function<void(nn::Linear&, mezzo::EngineBase&)>& use) {
  nn::Linear layer(2, 2);
  auto engine = mezzo::initialize(layer, mezzo::Config::from_json(R"({
    "optimizer": {"type": "SGD"},
    "zero_optimization": {
      "stage": 3, "offload_param": {"device": "cpu"}, "stage3_param_persistence_threshold": 0}})"));
  use(layer, engine);
}

void pointer_to_shard(bool cured) {
  with_shards([&](nn::Linear& layer, mezzo::EngineBase& engine) {
    engine.backward(layer->bias.sum());
    (cured ? layer->bias.grad().clone() : layer->bias.grad()).data_ptr();
  });
}

void plain_load(bool cured) {
  std::stringstream file;
  torch::save(nn::Linear(2, 2), file);
  with_shards([&](nn::Linear& layer, mezzo::EngineBase& /*engine*/) {
    mezzo::lower_weights(layer);
    cured ? mezzo::load(layer, file) : torch::load(layer, file);
  });
}

void changing_body(bool cured) {
  const torch::Tensor x = torch::ones({4}).requires_grad_();
  double factor = 1;
  const auto body = [&](const torch::Tensor& in) { return in * (cured ? 2 : ++factor); };
  mezzo::backward(mezzo::checkpoint(body, x).sum());
}

std::vector<Case> all_cases() {
  std::vector<Case> cases = mixed_types();
  cases.insert(cases.end(), {{"loss_of_two_types", loss_of_two_types},
                             {"typed_pointer", typed_pointer},
                             {"double_input", double_input},
                             {"lowered_labels", lowered_labels},
                             {"lowered_tokens", lowered_tokens},
                             {"huge_input", huge_input},
                             {"nan_input", nan_input, "bf16"},
                             {"nan_input_with_no_step", nan_input_with_no_step},
                             {"no_master", no_master},
                             {"plain_backward", plain_backward},
                             {"misspelt_precision", misspelt_precision},
                             {"pointer_to_shard", pointer_to_shard},

                             {"plain_load", plain_load},
                             {"changing_body", changing_body}});
  return cases;
}

[[noreturn]] void attempt(const Case& each, bool cured) {
  std::fprintf(stderr, "== %s %s\n", each.name, cured ? "cure" : "mistake");
  setenv("MEZZO_PRECISION", each.precision, 1);
  torch::manual_seed(0);
  try {
    each.run(cured);
  } catch (const c10::Error& error) {
    std::fprintf(stderr, "%s\n", error.what_without_backtrace());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  _exit(0);
}

}  // namespace

int main() {
  for (const Case& each : all_cases()) {
    for (const bool cured : {false, true}) {
      const pid_t child = fork();
      if (child == 0) attempt(each, cured);
      int status = 0;
      if (waitpid(child, &status, 0) != child || status != 0) return 1;
    }
  }
}
