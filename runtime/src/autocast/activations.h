// Tracks the 16-bit tensors that a thread's outermost region has made. Without mezzo they would be
// fp32, so the region may widen one in place. Where the fp32 program had an alias and the region
// has an fp32 copy, writes to either must reach the other.
#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_map>
#include <vector>

#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::autocast {

/// What kind of op made a result. Adding a bias does not count as a sum.
enum class ResultKind { other, scaling, sum };

class Activations {
 public:
  /// Records an op's result, if it is 16-bit.
  void add(const at::Tensor& result, ResultKind kind);
  bool has(const at::Tensor& tensor) const;
  ResultKind result_kind_of(const at::Tensor& tensor) const;

  /// Makes `low` itself an fp32 tensor, unless it has an alias. Call it only just before a write: a
  /// node that saved `low` would get the wrong type, but the write invalidates that value anyway.
  bool widen_in_place(const at::Tensor& low);

  /// Records that `copy` would have been `low` itself in the fp32 program.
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
