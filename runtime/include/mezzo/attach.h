#pragma once

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <memory>

#include "mezzo/export.h"

namespace mezzo {

/// Tells mezzo a model's parameter names, for messages, and its buffers, so that a skipped step
/// can put them back. Optional. It keeps nothing alive, and does nothing for a null model.
MEZZO_API void attach(const torch::nn::Module& model);

inline void attach(const torch::nn::Module* model) {
  if (model != nullptr) attach(*model);
}

template <class Model>
void attach(const torch::nn::ModuleHolder<Model>& model) {
  if (!model.is_empty()) attach(*model);
}

template <class Model>
void attach(const std::shared_ptr<Model>& model) {
  attach(model.get());
}

template <class Model, class Deleter>
void attach(const std::unique_ptr<Model, Deleter>& model) {
  attach(model.get());
}

}  // namespace mezzo
