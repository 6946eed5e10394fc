// A model's weights by name, to and from the files that other frameworks use.
#pragma once

#include <c10/core/ScalarType.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <string>
#include <type_traits>
#include <vector>

#include "mezzo/export.h"

namespace mezzo {
namespace detail {

/// A model, however the program holds it. It may be const.
struct ConstModelRef {
  template <class Held>
  ConstModelRef(const Held& model) {
    if constexpr (std::is_base_of_v<torch::nn::Module, Held>) {
      module = &model;
    } else if (model) {
      module = &*model;
    }
  }

  const torch::nn::Module* module = nullptr;
};

}  // namespace detail

/// Only a safetensors file can have other values than these.
struct ExportOptions {
  /// `torch::kFloat`, `torch::kBFloat16` or `torch::kHalf`.
  c10::ScalarType dtype = c10::kFloat;
  /// If false, parameters that require no gradient are left out, and only their checksums are kept.
  bool frozen = true;
};

struct SafetensorsOptions {
  /// If false, tensors that only the model or only the file has are passed over.
  bool strict = true;
};

/// What a load that is not strict has passed over.
struct UnmatchedNames {
  /// Only the model has these.
  std::vector<std::string> missing;
  /// Only the file has these.
  std::vector<std::string> extra;
};

/// Writes the parameters and buffers: as safetensors if `path` ends in ".safetensors", and else for
/// `torch::load`. Of the ranks that name this path, only one writes.
MEZZO_API void export_weights(detail::ConstModelRef model, const std::string& path,
                              const ExportOptions& options = {});

/// Fills the parameters and buffers by name, one tensor at a time. `path` is a safetensors file,
/// Hugging Face's index of several, or a model's folder that has either. Once the model is
/// attached, all ranks call it.
MEZZO_API UnmatchedNames load_safetensors(detail::ConstModelRef model, const std::string& path,
                                          const SafetensorsOptions& options = {});

}  // namespace mezzo
