// Note [Proxies]
// The program keeps its own tensors when their values are spread over the ranks. Such a *stand-in*
// has its usual shape, but its storage is a *window* that has memory only while it is open. It also
// carries a dispatch key of its own, which LibTorch hands on to every view, alias and saved copy.
// So mezzo sees each op on it, forward or backward, in a region or not, and opens the window for
// that long. A raw pointer bypasses the dispatcher, and gets an error from the closed storage.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "torch_compat/streams.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::zero {

class UnshardedStorage {
 public:
  /// It starts closed. `contents` is for the error, as in "This gradient".
  UnshardedStorage(int64_t size, c10::ScalarType type, c10::Device device, const char* contents);

  int64_t size() const { return size_; }
  at::TensorOptions options() const { return at::TensorOptions(type_).device(storage_.device()); }
  const c10::StorageImpl* identity() const { return compat::identity_of(storage_); }
  bool has_proxies() const { return storage_.use_count() > 1; }

  /// With the sizes and strides of `model`.
  at::Tensor proxy(const at::Tensor& model, int64_t offset = 0) const;

  /// `memory` is flat, at least as large as the window, and was allocated on the current stream.
  void unshard(at::Tensor memory);
  /// For each use of an open window. A model may run on several streams, and only the one that
  /// opened the window is ordered after the gather that filled it.
  void admit_current_stream();
  void reshard();
  /// Until it is told so, an open window still refuses: its memory may be on its way, or about to
  /// go.
  void allow_pointers(bool allows);
  /// Undefined while it is closed.
  const at::Tensor& memory() const { return memory_; }

 private:
  int64_t size_;
  c10::ScalarType type_;
  c10::Storage storage_;
  at::Tensor memory_;
  std::optional<compat::ProducerStream> opened_on_;
};

}  // namespace mezzo::detail::zero
