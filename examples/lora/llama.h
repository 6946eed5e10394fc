// SmolLM2-135M, with LoRA adapters on its attention. The weights have the names that transformers gives them.
#pragma once

#include <torch/torch.h>

#include <cmath>

namespace smollm {

namespace nn = torch::nn;
constexpr int64_t kVocabulary = 49152, kLayers = 30, kWidth = 576, kHidden = 1536;
constexpr int64_t kHeadSize = 64, kKeyWidth = 3 * kHeadSize, kRank = 8;
constexpr double kRopeBase = 1e5, kEpsilon = 1e-5, kLoraScale = 2;

inline nn::Linear plainLinear(int64_t in, int64_t out) { return nn::Linear(nn::LinearOptions(in, out).bias(false)); }

struct AdapterImpl : nn::Module {
  torch::Tensor a, b;

  AdapterImpl(int64_t in, int64_t out)
      : a(register_parameter("a", torch::randn({kRank, in}) / std::sqrt(in))),
        b(register_parameter("b", torch::zeros({out, kRank}))) {}

  torch::Tensor forward(const torch::Tensor& x) { return torch::linear(torch::linear(x, a), b) * kLoraScale; }
};
TORCH_MODULE(Adapter);

struct LoraLinearImpl : nn::Module {
  torch::Tensor weight;
  Adapter adapter;

  LoraLinearImpl(int64_t in, int64_t out)
      : weight(register_parameter("weight", torch::zeros({out, in}))),
        adapter(register_module("lora", Adapter(in, out))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    return adapter ? torch::linear(x, weight) + adapter(x) : torch::linear(x, weight);
  }

  // Afterwards `weight` alone gives the same results, and the adapter is gone.
  void merge() {
    const torch::NoGradGuard no_grad;
    weight.add_(adapter->b.mm(adapter->a), kLoraScale);
    unregister_module("lora");
    adapter = nullptr;
  }
};
TORCH_MODULE(LoraLinear);

struct RmsNormImpl : nn::Module {
  torch::Tensor weight = register_parameter("weight", torch::ones({kWidth}));

  torch::Tensor forward(const torch::Tensor& x) { return torch::rms_norm(x, {kWidth}, weight, kEpsilon); }
};
TORCH_MODULE(RmsNorm);

struct Rotation {
  torch::Tensor cos, sin;

  Rotation(int64_t length, torch::Device device) {
    const auto speeds = torch::pow(kRopeBase, torch::arange(0.0, kHeadSize, 2.0, device) / -kHeadSize);
    const auto angles = (torch::arange(length, device).unsqueeze(1) * speeds).repeat({1, 2});
    cos = angles.cos();
    sin = angles.sin();
  }

  torch::Tensor of(const torch::Tensor& heads) const {
    const auto halves = heads.chunk(2, -1);
    return heads * cos + torch::cat({-halves[1], halves[0]}, -1) * sin;
  }
};

struct AttentionImpl : nn::Module {
  LoraLinear query = register_module("q_proj", LoraLinear(kWidth, kWidth));
  nn::Linear key = register_module("k_proj", plainLinear(kWidth, kKeyWidth));
  LoraLinear value = register_module("v_proj", LoraLinear(kWidth, kKeyWidth));
  nn::Linear out = register_module("o_proj", plainLinear(kWidth, kWidth));

  static torch::Tensor heads(const torch::Tensor& x) { return x.unflatten(2, {-1, kHeadSize}).transpose(1, 2); }

  torch::Tensor forward(const torch::Tensor& x, const Rotation& rotation) {
    const auto mixed = torch::scaled_dot_product_attention(rotation.of(heads(query(x))), rotation.of(heads(key(x))),
                                                           heads(value(x)), {}, 0, /*is_causal=*/true, {},
                                                           /*enable_gqa=*/true);
    return out(mixed.transpose(1, 2).flatten(2));
  }
};
TORCH_MODULE(Attention);

struct MlpImpl : nn::Module {
  nn::Linear gate = register_module("gate_proj", plainLinear(kWidth, kHidden));
  nn::Linear up = register_module("up_proj", plainLinear(kWidth, kHidden));
  nn::Linear down = register_module("down_proj", plainLinear(kHidden, kWidth));

  torch::Tensor forward(const torch::Tensor& x) { return down(torch::silu(gate(x)) * up(x)); }
};
TORCH_MODULE(Mlp);

struct LayerImpl : nn::Module {
  RmsNorm norm1 = register_module("input_layernorm", RmsNorm());
  Attention attention = register_module("self_attn", Attention());
  RmsNorm norm2 = register_module("post_attention_layernorm", RmsNorm());
  Mlp mlp = register_module("mlp", Mlp());

  torch::Tensor forward(torch::Tensor x, const Rotation& rotation) {
    x = x + attention(norm1(x), rotation);
    return x + mlp(norm2(x));
  }
};
TORCH_MODULE(Layer);

struct DecoderImpl : nn::Module {
  nn::Embedding tokens = register_module("embed_tokens", nn::Embedding(kVocabulary, kWidth));
  nn::ModuleList layers = register_module("layers", nn::ModuleList());
  RmsNorm norm = register_module("norm", RmsNorm());

  DecoderImpl() {
    for (int64_t i = 0; i < kLayers; ++i) layers->push_back(Layer());
  }

  torch::Tensor forward(const torch::Tensor& ids) {
    const Rotation rotation(ids.size(1), ids.device());
    auto x = tokens(ids);
    for (const auto& layer : *layers) x = layer->as<Layer>()->forward(x, rotation);
    return norm(x);
  }
};
TORCH_MODULE(Decoder);

struct LlamaImpl : nn::Module {
  Decoder decoder = register_module("model", Decoder());

  // The output layer shares the embedding's weight.
  torch::Tensor forward(const torch::Tensor& ids) { return torch::linear(decoder(ids), decoder->tokens->weight); }
};
TORCH_MODULE(Llama);

}  // namespace smollm
