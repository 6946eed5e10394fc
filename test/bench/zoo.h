// The zoo's models, as people write them. zoo_models.py has the same in PyTorch, with the weights drawn in the same
// order.
#pragma once

#include <torch/torch.h>

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "gpt.h"

inline nn::Conv2d convolution(int64_t from, int64_t to, int64_t size, int64_t stride = 1) {
  return nn::Conv2d(nn::Conv2dOptions(from, to, size).stride(stride).padding(size / 2).bias(false));
}

inline nn::Linear unbiased(int64_t from, int64_t to) { return nn::Linear(nn::LinearOptions(from, to).bias(false)); }

// gpt.h's block, with its attention spelled out.
struct BlockByHandImpl : BlockImpl {
  explicit BlockByHandImpl(int64_t d) : BlockImpl(d), mask(register_buffer("mask", torch::ones({1024, 1024}).tril())) {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): LibTorch finds forward by name.
  torch::Tensor forward(torch::Tensor x) {
    const auto b = x.size(0), t = x.size(1), d = x.size(2);
    auto parts = qkv(norm1(x)).split(d, 2);
    for (auto& part : parts) part = part.view({b, t, d / 64, 64}).transpose(1, 2);
    auto scores = torch::matmul(parts[0], parts[1].transpose(-2, -1)) * 0.125;
    scores = scores.masked_fill(mask.slice(0, 0, t).slice(1, 0, t) == 0, -INFINITY);
    const auto y = torch::matmul(torch::softmax(scores, -1), parts[2]);
    x = x + out(y.transpose(1, 2).contiguous().view({b, t, d}));
    return x + down(torch::gelu(up(norm2(x))));
  }

  torch::Tensor mask;
};
TORCH_MODULE(BlockByHand);

struct RmsNormImpl : nn::Module {
  explicit RmsNormImpl(int64_t d) : gain(register_parameter("gain", torch::ones({d}))) {}

  torch::Tensor forward(const torch::Tensor& x) { return x * torch::rsqrt(x.pow(2).mean(-1, true) + 1e-5) * gain; }

  torch::Tensor gain;
};
TORCH_MODULE(RmsNorm);

struct LlamaBlockImpl : nn::Module {
  explicit LlamaBlockImpl(int64_t d)
      : norm1(register_module("norm1", RmsNorm(d))),
        norm2(register_module("norm2", RmsNorm(d))),
        q(register_module("q", unbiased(d, d))),
        k(register_module("k", unbiased(d, d))),
        v(register_module("v", unbiased(d, d))),
        out(register_module("out", unbiased(d, d))),
        gate(register_module("gate", unbiased(d, d * 11 / 4))),
        up(register_module("up", unbiased(d, d * 11 / 4))),
        down(register_module("down", unbiased(d * 11 / 4, d))) {
    const auto frequencies = torch::pow(1e4, -torch::arange(0.0, 64.0, 2.0) / 64);
    const auto angles = torch::outer(torch::arange(1024.0), frequencies).repeat({1, 2});
    cos = register_buffer("cos", angles.cos());
    sin = register_buffer("sin", angles.sin());
  }

  torch::Tensor rotate(const torch::Tensor& x) {
    const auto halves = x.chunk(2, -1);
    return x * cos.slice(0, 0, x.size(2)) + torch::cat({-halves[1], halves[0]}, -1) * sin.slice(0, 0, x.size(2));
  }

  torch::Tensor forward(torch::Tensor x) {
    const auto b = x.size(0), t = x.size(1), d = x.size(2);
    const auto heads = [&](const torch::Tensor& z) { return z.view({b, t, d / 64, 64}).transpose(1, 2); };
    auto h = norm1(x);
    const auto y = at::scaled_dot_product_attention(rotate(heads(q(h))), rotate(heads(k(h))), heads(v(h)), {}, 0, true);
    x = x + out(y.transpose(1, 2).reshape({b, t, d}));
    h = norm2(x);
    return x + down(torch::silu(gate(h)) * up(h));
  }

  RmsNorm norm1, norm2;
  nn::Linear q, k, v, out, gate, up, down;
  torch::Tensor cos, sin;
};
TORCH_MODULE(LlamaBlock);

// gpt.h's attention, from its queries, keys and values side by side.
inline torch::Tensor attend(const torch::Tensor& qkv, bool causal) {
  const auto b = qkv.size(0), t = qkv.size(1), d = qkv.size(2) / 3;
  auto parts = qkv.split(d, 2);
  for (auto& part : parts) part = part.view({b, t, d / 64, 64}).transpose(1, 2);
  const auto y = at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0.0, causal);
  return y.transpose(1, 2).reshape({b, t, d});
}

struct ExpertImpl : nn::Module {
  explicit ExpertImpl(int64_t d)
      : gate(register_module("gate", unbiased(d, 2 * d))),
        up(register_module("up", unbiased(d, 2 * d))),
        down(register_module("down", unbiased(2 * d, d))) {}

  torch::Tensor forward(const torch::Tensor& x) { return down(torch::silu(gate(x)) * up(x)); }

  nn::Linear gate, up, down;
};
TORCH_MODULE(Expert);

// As in Mixtral, each token goes to the best two of eight experts.
struct MixtureImpl : nn::Module {
  static constexpr int64_t kExperts = 8;

  explicit MixtureImpl(int64_t d) : router(register_module("router", unbiased(d, kExperts))) {
    for (int64_t i = 0; i < kExperts; ++i) experts.push_back(register_module(std::to_string(i), Expert(d)));
  }

  std::pair<torch::Tensor, torch::Tensor> route(const torch::Tensor& tokens) {
    const auto [weights, chosen] = torch::softmax(router(tokens), -1, torch::kFloat).topk(2);
    return {weights / weights.sum(-1, true), chosen};
  }

  torch::Tensor forward(const torch::Tensor& x) {
    const auto tokens = x.flatten(0, 1);
    const auto [weights, chosen] = route(tokens);
    auto mixed = torch::zeros_like(tokens);
    for (int64_t i = 0; i < kExperts; ++i) {
      const auto places = torch::where(chosen == i);
      const auto &rows = places[0], &ranks = places[1];
      mixed.index_add_(0, rows, experts[i](tokens.index({rows})) * weights.index({rows, ranks}).unsqueeze(1));
    }
    return mixed.view_as(x);
  }

  nn::Linear router;
  std::vector<Expert> experts;
};
TORCH_MODULE(Mixture);

struct MoeBlockImpl : nn::Module {
  explicit MoeBlockImpl(int64_t d)
      : norm1(register_module("norm1", RmsNorm(d))),
        norm2(register_module("norm2", RmsNorm(d))),
        qkv(register_module("qkv", unbiased(d, 3 * d))),
        out(register_module("out", unbiased(d, d))),
        mixture(register_module("mixture", Mixture(d))) {}

  torch::Tensor forward(torch::Tensor x) {
    x = x + out(attend(qkv(norm1(x)), true));
    return x + mixture(norm2(x));
  }

  RmsNorm norm1, norm2;
  nn::Linear qkv, out;
  Mixture mixture;
};
TORCH_MODULE(MoeBlock);

// Its head is tied to its embedding.
struct LanguageModelImpl : nn::Module {
  LanguageModelImpl(int64_t vocabulary, int64_t d, const nn::Sequential& layers)
      : tokens(register_module("tokens", nn::Embedding(vocabulary, d))), body(register_module("body", layers)) {
    nn::init::normal_(tokens->weight, 0, 0.02);
  }

  torch::Tensor forward(const torch::Tensor& ids) { return torch::linear(body->forward(tokens(ids)), tokens->weight); }

  nn::Embedding tokens;
  nn::Sequential body;
};
TORCH_MODULE(LanguageModel);

template <class Layer, class Norm>
nn::Sequential languageModel(int64_t vocabulary, int64_t layers, int64_t d, const Norm& last) {
  nn::Sequential body;
  for (int64_t i = 0; i < layers; ++i) body->push_back(Layer(d));
  body->push_back(last);
  return nn::Sequential(LanguageModel(vocabulary, d, body));
}

// gpt.h's block, with no causal mask.
struct EncoderBlockImpl : BlockImpl {
  using BlockImpl::BlockImpl;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): LibTorch finds forward by name.
  torch::Tensor forward(torch::Tensor x) {
    x = x + out(attend(qkv(norm1(x)), false));
    return x + down(torch::gelu(up(norm2(x))));
  }
};
TORCH_MODULE(EncoderBlock);

struct VisionTransformerImpl : nn::Module {
  static constexpr int64_t kPatch = 16;

  VisionTransformerImpl(int64_t layers, int64_t d, int64_t side)
      : patches(register_module("patches", nn::Conv2d(nn::Conv2dOptions(3, d, kPatch).stride(kPatch)))),
        token(register_parameter("token", torch::zeros({1, 1, d}))),
        positions(register_parameter("positions", 0.02 * torch::randn({1, (side / kPatch) * (side / kPatch) + 1, d}))),
        norm(register_module("norm", nn::LayerNorm(nn::LayerNormOptions({d})))),
        head(register_module("head", nn::Linear(d, 1000))) {
    for (int64_t i = 0; i < layers; ++i) blocks->push_back(EncoderBlock(d));
  }

  torch::Tensor forward(const torch::Tensor& images) {
    auto x = patches(images).flatten(2).transpose(1, 2);
    x = torch::cat({token.expand({x.size(0), -1, -1}), x}, 1) + positions;
    return head(norm(blocks->forward(x)).select(1, 0));
  }

  nn::Conv2d patches;
  torch::Tensor token, positions;
  nn::LayerNorm norm;
  nn::Linear head;
  nn::Sequential blocks = register_module("blocks", nn::Sequential());
};
TORCH_MODULE(VisionTransformer);

// One layer at a time, since the order in which arguments would draw their weights is up to the compiler.
inline void addNormedConvolution(nn::Sequential& layers, int64_t from, int64_t to, int64_t size, int64_t stride = 1) {
  layers->push_back(convolution(from, to, size, stride));
  layers->push_back(nn::BatchNorm2d(to));
}

inline void addClassifier(nn::Sequential& layers, int64_t channels, int64_t classes) {
  layers->push_back(nn::AdaptiveAvgPool2d(1));
  layers->push_back(nn::Flatten());
  layers->push_back(nn::Linear(channels, classes));
}

struct BottleneckImpl : nn::Module {
  BottleneckImpl(int64_t from, int64_t width, int64_t stride) {
    addNormedConvolution(body, from, width, 1);
    body->push_back(nn::ReLU());
    addNormedConvolution(body, width, width, 3, stride);
    body->push_back(nn::ReLU());
    addNormedConvolution(body, width, 4 * width, 1);
    if (from != 4 * width) addNormedConvolution(shortcut, from, 4 * width, 1, stride);
  }

  torch::Tensor forward(const torch::Tensor& x) {
    return torch::relu(body->forward(x) + (shortcut->is_empty() ? x : shortcut->forward(x)));
  }

  nn::Sequential body = register_module("body", nn::Sequential());
  nn::Sequential shortcut = register_module("shortcut", nn::Sequential());
};
TORCH_MODULE(Bottleneck);

// ResNet-50 at a width of 64 and a depth of 6, which is the most blocks that a stage may have.
inline nn::Sequential bottleneckNet(int64_t depth, int64_t width) {
  nn::Sequential model;
  addNormedConvolution(model, 3, width, 7, 2);
  model->push_back(nn::ReLU());
  model->push_back(nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).padding(1)));
  int64_t channels = width, inner = width;
  for (const int64_t blocks : {3, 4, 6, 3}) {
    for (int64_t i = 0; i < std::min(blocks, depth); ++i) {
      model->push_back(Bottleneck(channels, inner, i == 0 && inner > width ? 2 : 1));
      channels = 4 * inner;
    }
    inner *= 2;
  }
  addClassifier(model, channels, 1000);
  return model;
}

struct DenoiserBlockImpl : nn::Module {
  explicit DenoiserBlockImpl(int64_t channels) {
    for (int half = 0; half < 2; ++half) {
      body->push_back(nn::GroupNorm(32, channels));
      body->push_back(nn::SiLU());
      body->push_back(convolution(channels, channels, 3));
    }
  }

  torch::Tensor forward(const torch::Tensor& x) { return x + body->forward(x); }

  nn::Sequential body = register_module("body", nn::Sequential());
};
TORCH_MODULE(DenoiserBlock);

inline nn::Sequential denoiser(int64_t blocks, int64_t channels) {
  nn::Sequential model(convolution(3, channels, 3));
  for (int64_t i = 0; i < blocks; ++i) model->push_back(DenoiserBlock(channels));
  addClassifier(model, channels, 16);
  return model;
}

inline nn::Sequential policy(int64_t width) {
  nn::Sequential model;
  for (const int64_t inputs : {int64_t{64}, width}) {
    model->push_back(nn::Linear(inputs, width));
    model->push_back(nn::Tanh());
  }
  model->push_back(nn::Linear(width, 16));
  return model;
}
