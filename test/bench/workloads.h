// The models that the benchmark's programs train. Each classifies one fixed batch.
#pragma once

#include <torch/torch.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "gpt.h"
#include "measure.h"
#include "zoo.h"

constexpr int64_t kClasses = 16;

struct ResidualImpl : nn::Module {
  ResidualImpl(int64_t from, int64_t to) {
    const int64_t stride = to / from;
    body = register_module("body", nn::Sequential(convolution(from, to, 3, stride), nn::BatchNorm2d(to), nn::ReLU(),
                                                  convolution(to, to, 3, 1), nn::BatchNorm2d(to)));
    if (from == to) return;
    shortcut = register_module("shortcut", nn::Sequential(convolution(from, to, 1, stride), nn::BatchNorm2d(to)));
  }

  torch::Tensor forward(const torch::Tensor& x) {
    return torch::relu(body->forward(x) + (shortcut ? shortcut->forward(x) : x));
  }

  nn::Sequential body = nullptr, shortcut = nullptr;
};
TORCH_MODULE(Residual);

struct TaggerImpl : nn::Module {
  TaggerImpl(int64_t layers, int64_t width)
      : lstm(register_module("lstm", nn::LSTM(nn::LSTMOptions(width, width).num_layers(layers).batch_first(true)))),
        head(register_module("head", nn::Linear(width, kClasses))) {}

  torch::Tensor forward(const torch::Tensor& x) { return head(std::get<0>(lstm(x))); }

  nn::LSTM lstm;
  nn::Linear head;
};
TORCH_MODULE(Tagger);

// As in a GPT, the norm that follows gets fp32 values, and owes them a gradient.
struct OffsetImpl : nn::Module {
  explicit OffsetImpl(int64_t width) : offset(register_parameter("offset", torch::zeros({width}))) {}

  torch::Tensor forward(const torch::Tensor& x) { return x + offset; }

  torch::Tensor offset;
};
TORCH_MODULE(Offset);

struct TiedEmbeddingImpl : nn::Module {
  explicit TiedEmbeddingImpl(int64_t width) : tokens(register_module("tokens", nn::Embedding(kVocabulary, width))) {
    nn::init::normal_(tokens->weight, 0, 0.02);
  }

  torch::Tensor forward(const torch::Tensor& ids) { return torch::linear(tokens(ids), tokens->weight); }

  nn::Embedding tokens;
};
TORCH_MODULE(TiedEmbedding);

// ResNet-18 at a width of 64, with its CIFAR stem for small images.
inline nn::Sequential resNet(int64_t width, int64_t side) {
  const bool large = side > 64;
  nn::Sequential model(convolution(3, width, large ? 7 : 3, large ? 2 : 1), nn::BatchNorm2d(width), nn::ReLU());
  if (large) model->push_back(nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).padding(1)));
  int64_t channels = width;
  for (const int64_t multiple : {1, 1, 2, 2, 4, 4, 8, 8}) {
    model->push_back(Residual(channels, width * multiple));
    channels = width * multiple;
  }
  addClassifier(model, channels, kClasses);
  return model;
}

inline nn::Sequential perceptron(int64_t layers, int64_t width) {
  nn::Sequential model;
  for (int64_t i = 0; i < layers; ++i) {
    if (i > 0) model->push_back(nn::ReLU());
    nn::Linear layer(width, width);
    // With the default, a deep one's gradients would be denormal, and slow.
    nn::init::kaiming_normal_(layer->weight);
    model->push_back(layer);
  }
  return model;
}

struct Workload {
  nn::Sequential model;
  torch::Tensor inputs, targets;
};

inline Workload onTokens(const nn::Sequential& model, int64_t batch, int64_t length, int64_t vocabulary = kVocabulary) {
  const auto ids = torch::randint(vocabulary, {batch, length}, torch::TensorOptions(kDevice).dtype(torch::kLong));
  return {model, ids, ids.roll(1, 1).flatten()};
}

inline Workload onNoise(const nn::Sequential& model, torch::IntArrayRef shape, int64_t labels) {
  return {model, torch::randn(shape).to(kDevice), torch::randint(kClasses, {labels}, torch::kLong).to(kDevice)};
}

// The words are one of:
//   gpt|lstm LAYERS WIDTH BATCH LENGTH     resnet WIDTH BATCH SIDE
//   norm|bias|tied WIDTH BATCH LENGTH      mlp LAYERS WIDTH BATCH
// or, for the zoo:
//   blocks|blocks_by_hand|llama|moe LAYERS WIDTH BATCH LENGTH [VOCABULARY]
//   bottlenecks|denoiser|vit DEPTH WIDTH BATCH SIDE        policy WIDTH BATCH
inline Workload workloadOf(const std::vector<std::string>& words) {
  const std::string& name = words.at(0);
  const auto size = [&](size_t position) { return std::stol(words.at(position)); };
  if (name == "gpt") return onTokens(nn::Sequential(Gpt(size(1), size(2))), size(3), size(4));
  if (name == "lstm") {
    return onNoise(nn::Sequential(Tagger(size(1), size(2))), {size(3), size(4), size(2)}, size(3) * size(4));
  }
  if (name == "resnet") return onNoise(resNet(size(1), size(3)), {size(2), 3, size(3), size(3)}, size(2));
  if (name == "mlp") return onNoise(perceptron(size(1), size(2)), {size(3), size(2)}, size(3));
  if (name == "policy") return onNoise(policy(size(1)), {size(2), 64}, size(2));
  if (name == "bottlenecks" || name == "denoiser") {
    const nn::Sequential model = name == "denoiser" ? denoiser(size(1), size(2)) : bottleneckNet(size(1), size(2));
    return onNoise(model, {size(3), 3, size(4), size(4)}, size(3));
  }
  if (name == "vit") {
    const nn::Sequential model(VisionTransformer(size(1), size(2), size(4)));
    return onNoise(model, {size(3), 3, size(4), size(4)}, size(3));
  }
  const int64_t vocabulary = words.size() > 5 ? size(5) : kVocabulary;
  if (name == "llama" || name == "moe") {
    const RmsNorm last(size(2));
    const nn::Sequential model = name == "llama" ? languageModel<LlamaBlock>(vocabulary, size(1), size(2), last)
                                                 : languageModel<MoeBlock>(vocabulary, size(1), size(2), last);
    return onTokens(model, size(3), size(4), vocabulary);
  }
  if (name == "blocks" || name == "blocks_by_hand") {
    const nn::LayerNorm last(nn::LayerNormOptions({size(2)}));
    const nn::Sequential model = name == "blocks" ? languageModel<Block>(vocabulary, size(1), size(2), last)
                                                  : languageModel<BlockByHand>(vocabulary, size(1), size(2), last);
    return onTokens(model, size(3), size(4), vocabulary);
  }

  const int64_t width = size(1), batch = size(2), length = size(3);
  if (name == "tied") return onTokens(nn::Sequential(TiedEmbedding(width)), batch, length);
  if (name == "norm") {
    const nn::Sequential model(Offset(width), nn::LayerNorm(nn::LayerNormOptions({width})),
                               nn::Linear(width, kClasses));
    return onNoise(model, {batch, length, width}, batch * length);
  }
  if (name == "bias") {
    const nn::Sequential model(nn::Linear(kClasses, width), nn::Linear(width, kClasses));
    return onNoise(model, {batch, length, kClasses}, batch * length);
  }
  throw std::invalid_argument("no workload is called " + name);
}
