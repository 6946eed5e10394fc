// The 16-bit tensors that a thread's outermost region has made. The original had them in fp32, so
// the region may widen one in place, and must keep an fp32 copy level with it where that was an
// alias.
#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_map>
#include <vector>

#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::autocast {

/// What an op does to make its result. A bias is no sum.
enum class ResultKind { other, scaling, sum };

class Activations {
 public:
  /// For a result of an op. It ignores one that is not 16-bit.
  void add(const at::Tensor& result, ResultKind kind);
  bool has(const at::Tensor& tensor) const;
  ResultKind result_kind_of(const at::Tensor& tensor) const;

  /// Makes `low` itself an fp32 tensor, unless it has an alias. Only for one that is about to be
  /// written: a node that saved it would get the wrong type, but could not use it any more.
  bool widen_in_place(const at::Tensor& low);

  /// In the original, `copy` was `low` itself.
  void link(const at::Tensor& low, const at::Tensor& copy);
  /// Passes a write on to the tensors that are linked to `written`.
  void after_write(const at::Tensor& written);

  void clear();

 private:
  struct Made {
    /// Keeps the key's address from being reused.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    ResultKind kind;
  };
  struct Link {
    compat::WeakTensor base;
    c10::DimVector sizes, strides;
    int64_t offset;
    compat::WeakTensor copy;
  };

  const Made* find(const at::Tensor& tensor) const;

  std::unordered_map<const c10::StorageImpl*, Made> made_;
  size_t next_sweep_ = 64;
  std::vector<Link> links_;
};

Activations& thread_activations();

}  // namespace mezzo::detail::autocast
