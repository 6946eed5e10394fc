// 16-bit weights, and the fp32 masters that the runtime keeps for them.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <memory>
#include <vector>

#include "mezzo/export.h"

namespace mezzo {
namespace detail {

/// A model, however the program holds it.
struct ModelRef {
  ModelRef(torch::nn::Module& model) : module(&model) {}
  ModelRef(torch::nn::Module* model) : module(model) {}
  template <class Model>
  ModelRef(const torch::nn::ModuleHolder<Model>& model)
      : module(model.is_empty() ? nullptr : model.ptr().get()) {}
  template <class Model>
  ModelRef(const std::shared_ptr<Model>& model) : module(model.get()) {}
  template <class Model, class Deleter>
  ModelRef(const std::unique_ptr<Model, Deleter>& model) : module(model.get()) {}

  torch::nn::Module* module;
};

/// Passes on to parameters what one statement did to their masters. It is a default argument of
/// mezzo::weight, so it is destroyed as the caller's statement ends. That lets mezzo::weight return
/// a plain Tensor, as Function::apply and AnyModule require.
class MEZZO_API MasterAliases {
 public:
  MasterAliases() = default;
  MasterAliases(const MasterAliases&) = delete;
  MasterAliases& operator=(const MasterAliases&) = delete;
  ~MasterAliases() noexcept(false) {
    if (!aliases_.empty()) end();
  }

  /// `pins` says that a raw pointer to the master may outlive every tensor that shares it.
  at::Tensor expose(const at::Tensor& parameter, bool pins);

 private:
  struct Alias {
    at::Tensor parameter;
    at::Tensor alias;
    /// The alias as it was handed out, to detect that the program rebound it.
    at::Tensor exposed;
    bool required_grad;
  };

  void end();

  std::vector<Alias> aliases_;
};

}  // namespace detail

/// Gives a model 16-bit weights of the run's type, after taking fp32 masters of them. Buffers,
/// doubles and layers with running statistics stay as they are. Implies mezzo::attach. Under fp32,
/// and for a null model, it does nothing.
MEZZO_API void lower_weights(detail::ModelRef model);

/// In place of `model.to(type)`. Under `auto` the run takes `type`, as with mezzo::dtype.
MEZZO_API void lower_weights(detail::ModelRef model, c10::ScalarType type,
                             bool non_blocking = false);

/// In place of `model.to(device, type)`.
MEZZO_API void lower_weights(detail::ModelRef model, c10::Device device, c10::ScalarType type,
                             bool non_blocking = false);

/// Wraps a use of a parameter outside a region. For 16-bit weights it returns the fp32 master:
/// gradients reach the parameter, and so do writes. Any other tensor is returned as it is.
inline at::Tensor weight(const at::Tensor& parameter, detail::MasterAliases&& aliases = {}) {
  return aliases.expose(parameter, /*pins=*/true);
}

/// mezzo::weight of each, for reading a list.
inline std::vector<at::Tensor> weights(std::vector<at::Tensor> parameters,
                                       detail::MasterAliases&& aliases = {}) {
  for (at::Tensor& parameter : parameters) parameter = aliases.expose(parameter, /*pins=*/false);
  return parameters;
}

}  // namespace mezzo
