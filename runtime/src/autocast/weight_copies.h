#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <unordered_map>

namespace mezzo::detail::autocast {

class Context;

/// The 16-bit copies of the weights that one thread's outermost region has used.
///
/// A write through a raw pointer cannot be seen, so each use casts afresh. The cast reuses the same
/// memory, so that a loop does not save a copy for each iteration. Copies are per storage, so
/// cuDNN's flat RNN weights stay flat. They hold no autograd history: each use gets its own edge to
/// the weight, so the gradients of a weight that is used many times add up in fp32.
class WeightCopies {
 public:
  /// `tensor.to(type)`. `elements_used` is the size of the whole argument that holds `tensor`.
  at::Tensor lower(Context& context, const at::Tensor& tensor, c10::ScalarType type,
                   int64_t elements_used);

  /// Drops the copy of a weight that is about to be written. Earlier uses keep their values.
  void forget(const at::Tensor& written);
  void release() { copies_.clear(); }

 private:
  struct Copy {
    c10::Storage source;  ///< Keeps the key's address from being reused.
    at::Tensor data;
    c10::Stream stream;
  };

  std::unordered_map<const c10::StorageImpl*, Copy> copies_;
};

}  // namespace mezzo::detail::autocast
