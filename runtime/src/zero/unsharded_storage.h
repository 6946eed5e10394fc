#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "torch_compat/proxy.h"
#include "torch_compat/streams.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::zero {

/// The storage that all proxies of one sharded tensor share. It has memory only while the tensor is
/// *unsharded*. See Note [Proxies].
class UnshardedStorage {
 public:
  /// It starts with no memory. `contents` names the tensor in the error, as in "this gradient".
  UnshardedStorage(int64_t size, c10::ScalarType type, c10::Device device, const char* contents);

  int64_t size() const { return size_; }
  at::TensorOptions options() const { return at::TensorOptions(type_).device(device_); }
  bool has_proxies() const { return storage_.use_count() > 1; }
  bool is_behind(const at::Tensor& tensor) const {
    return compat::identity_of(storage_) == compat::identity_of(compat::storage_as_it_is(tensor));
  }
  void set_owner(compat::ProxyOwner* owner);
  /// Takes over the proxies of `other`, which is left with none.
  void take_proxies_of(UnshardedStorage& other);

  /// A proxy with the sizes and strides of `model`.
  at::Tensor proxy(const at::Tensor& model, int64_t offset = 0) const {
    return compat::make_proxy(storage_, type_, model, offset);
  }

  /// `memory` is flat, has at least size() elements, and is filled on the current stream.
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
  c10::Device device_;
  c10::Storage storage_;
  compat::ProxyOwner* owner_ = nullptr;
  at::Tensor memory_;
  bool allows_pointers_ = false;
  std::optional<compat::ProducerStream> unsharded_on_;
};

}  // namespace mezzo::detail::zero
