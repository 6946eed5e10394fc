#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <memory>
#include <unordered_map>
#include <vector>

#include "support/weak_tensor.h"

namespace mezzo::detail {

/// A trainable leaf, or a view of one: nn::Linear passes `weight.t()`.
bool is_weight(const at::Tensor& tensor);

/// The 16-bit copies of the weights that one thread's outermost region has used.
///
/// Copies are per storage, so every view finds its data, and cuDNN's flat RNN weights stay flat.
/// They hold no autograd history: each use gets its own edge to the weight, so the gradients of a
/// weight that is used many times add up in fp32. Weights that a region used together are cast in
/// one launch the next time that any of them is needed.
class WeightCopies {
 public:
  /// `tensor.to(type)`. `elements_used` is the size of the whole argument that holds `tensor`.
  at::Tensor lower(const at::Tensor& tensor, c10::ScalarType type, int64_t elements_used);

  /// Drops the copy of whatever `written` shares memory with.
  void forget(const at::Tensor& written);

  /// Drops all copies, and remembers which weights were used together.
  void release();

  /// Voids every thread's copies, after weights were written through raw pointers.
  static void weights_changed();

  int64_t launches() const { return launches_; }

 private:
  struct Copy {
    c10::Storage source;  ///< Keeps the key's address from being reused.
    c10::Storage data;
    WeakTensor weight;
    c10::Stream stream;
    bool used = false;
  };
  using Group = std::shared_ptr<const std::vector<WeakTensor>>;

  void copy_group_of(const at::Tensor& weight, c10::ScalarType type);

  std::unordered_map<const c10::StorageImpl*, Copy> copies_;
  WeakTensorMap<Group> groups_;
  int64_t epoch_ = 0;
  int64_t launches_ = 0;
};

}  // namespace mezzo::detail
