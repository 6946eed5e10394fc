// Note [Proxies]
// The program keeps its own tensors when their values are sharded over the ranks. Such a *proxy*
// has its usual shape, but its storage has memory only while it is *unsharded*. A proxy also
// carries its own dispatch key, which LibTorch hands on to every view, alias and saved copy. So
// mezzo sees each op on it, forward or backward, in a region or not, unshards it for the op, and
// may then *reshard* it. A raw pointer bypasses the dispatcher, so asking for one throws.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "torch_compat/streams.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::zero {

/// The storage that all proxies of one sharded tensor share.
class UnshardedStorage {
 public:
  /// It starts with no memory. `contents` names the tensor in the error, as in "this gradient".
  UnshardedStorage(int64_t size, c10::ScalarType type, c10::Device device, const char* contents);

  int64_t size() const { return size_; }
  at::TensorOptions options() const { return at::TensorOptions(type_).device(storage_.device()); }
  const c10::StorageImpl* identity() const { return compat::identity_of(storage_); }
  bool has_proxies() const { return storage_.use_count() > 1; }

  /// A proxy with the sizes and strides of `model`.
  at::Tensor proxy(const at::Tensor& model, int64_t offset = 0) const;

  /// `memory` is flat, has at least size() elements, and was allocated on the current stream.
  void unshard(at::Tensor memory);
  /// Call it before each use of the memory. A model may run on several streams, and only the one
  /// that called unshard() is already ordered after the gather.
  void admit_current_stream();
  void reshard();
  /// Raw pointers are refused until this allows them, even while there is memory: a gather may
  /// still be filling it, or it may be about to be freed.
  void allow_pointers(bool allows);
  /// Undefined unless it is unsharded.
  const at::Tensor& memory() const { return memory_; }

 private:
  int64_t size_;
  c10::ScalarType type_;
  c10::Storage storage_;
  at::Tensor memory_;
  std::optional<compat::ProducerStream> unsharded_on_;
};

}  // namespace mezzo::detail::zero
