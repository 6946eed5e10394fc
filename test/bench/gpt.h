// The benchmark's GPT.
#pragma once

#include <torch/torch.h>

namespace nn = torch::nn;
constexpr int64_t kVocabulary = 50304;

struct BlockImpl : nn::Module {
  explicit BlockImpl(int64_t d)
      : norm1(register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({d})))),
        norm2(register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({d})))),
        qkv(register_module("qkv", nn::Linear(d, 3 * d))),
        out(register_module("out", nn::Linear(d, d))),
        up(register_module("up", nn::Linear(d, 4 * d))),
        down(register_module("down", nn::Linear(4 * d, d))) {}

  torch::Tensor forward(torch::Tensor x) {
    const auto b = x.size(0), t = x.size(1), d = x.size(2);
    auto parts = qkv(norm1(x)).split(d, 2);
    for (auto& part : parts) part = part.view({b, t, d / 64, 64}).transpose(1, 2);
    auto y = at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0.0, true);
    x = x + out(y.transpose(1, 2).reshape({b, t, d}));
    return x + down(torch::gelu(up(norm2(x))));
  }

  nn::LayerNorm norm1, norm2;
  nn::Linear qkv, out, up, down;
};
TORCH_MODULE(Block);

struct GptImpl : nn::Module {
  GptImpl(int64_t layers, int64_t d, int64_t vocabulary = kVocabulary)
      : tokens(register_module("tokens", nn::Embedding(vocabulary, d))),
        positions(register_module("positions", nn::Embedding(1024, d))),
        blocks(register_module("blocks", nn::Sequential())),
        norm(register_module("norm", nn::LayerNorm(nn::LayerNormOptions({d})))) {
    for (int64_t i = 0; i < layers; ++i) blocks->push_back(Block(d));
    nn::init::normal_(tokens->weight, 0, 0.02);
    nn::init::normal_(positions->weight, 0, 0.02);
  }

  torch::Tensor forward(const torch::Tensor& ids) {
    auto x = tokens(ids) + positions(torch::arange(ids.size(1), ids.options()));
    return torch::linear(norm(blocks->forward(x)), tokens->weight);
  }

  nn::Embedding tokens, positions;
  nn::Sequential blocks;
  nn::LayerNorm norm;
};
TORCH_MODULE(Gpt);
