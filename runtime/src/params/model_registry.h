#pragma once

#include <torch/nn/module.h>

#include <atomic>
#include <mutex>
#include <string>

#include "params/buffer_journal.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::params {

class Context;

/// What mezzo::attach has learnt about the program's models.
class ModelRegistry {
 public:
  void add(const torch::nn::Module& model);
  /// For a part of a model. It does nothing if they are all known.
  void add_buffers_of(const torch::nn::Module& module);

  bool has_parameters();
  bool has_buffers() const { return has_buffers_; }

  /// Empty if no attached model has this parameter.
  std::string name_of(const at::Tensor& parameter);

  /// The attached buffer that a write to `written` changes. Its `buffer` is undefined if none does.
  WrittenBuffer buffer_behind(const at::Tensor& written);

 private:
  void add_buffers(const torch::nn::Module& module, at::Tensor owner);

  std::mutex mutex_;
  std::atomic<bool> has_buffers_{false};
  compat::WeakTensorMap<std::string> parameter_names_;
  compat::WeakTensorMap<compat::WeakTensor> buffer_owners_;
};

/// For messages: the parameter's name, or else its place and shape.
std::string describe_parameter(Context& context, const at::Tensor& parameter, size_t index);

}  // namespace mezzo::detail::params
