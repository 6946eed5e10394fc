// Note [Proxies]
// The program keeps its own tensors when mezzo stores their values in another form: sharded over
// the ranks, or in 16 bits. Such a *proxy* has its usual type and shape, but its storage has memory
// only while its *owner* provides some. A proxy carries its own dispatch key, which LibTorch hands
// on to every view, alias and saved copy. So mezzo sees each op on it, forward or backward, in a
// region or not, and has the owner provide the values for that op. A raw pointer bypasses the
// dispatcher, so the owner is also told when the program is about to take one.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>

#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::compat {

class ProxyOwner {
 public:
  ProxyOwner() = default;
  ProxyOwner(const ProxyOwner&) = delete;
  ProxyOwner& operator=(const ProxyOwner&) = delete;
  virtual ~ProxyOwner() = default;

  /// The storage has its values between these two calls.
  virtual void acquire() = 0;
  virtual void release() = 0;
  /// Keeps what an op has written since acquire().
  virtual void commit() = 0;
  /// Handles `zero_()` of this many elements without acquire(), if it can. Returns whether it did.
  virtual bool clear(int64_t /*elements*/) { return false; }
  /// The program may keep the pointer for ever. Unless this provides memory, asking for it throws.
  virtual void before_pointer() {}

  /// A 16-bit tensor whose storage matches this one's, element for element, and is cheaper to read.
  /// Undefined if there is none.
  virtual at::Tensor rounded() { return {}; }
  /// Whether an embedding may read rounded() too, and not only a product.
  virtual bool rounds_lookups() const { return true; }
  /// Whether other ranks hold parts of it.
  virtual bool spans_ranks() const { return false; }
};

inline bool is_proxy(const at::Tensor& tensor) {
  return tensor.defined() && tensor.key_set().has(kProxyKey);
}

/// Returns an ordinary copy of a proxy's values, and any other tensor as it is.
inline at::Tensor with_own_memory(const at::Tensor& tensor) {
  return is_proxy(tensor) ? tensor.detach().clone() : tensor;
}

/// A storage with no memory and no owner. Asking for its pointer throws `refusal`.
c10::Storage make_proxy_storage(size_t bytes, c10::Device device, std::string refusal);
/// The storage keeps `kept` alive. `owner` may be null.
void set_owner(const c10::Storage& storage, ProxyOwner* owner, std::shared_ptr<void> kept = {});
/// Null unless `tensor` is a proxy with an owner.
ProxyOwner* owner_of(const at::Tensor& tensor);
/// The owner's rounded(), with the shape of `tensor` and no history. Undefined if there is none.
at::Tensor rounded_view_of(const at::Tensor& tensor);
/// Whether reading `tensor` needs the other ranks. Unlike is_proxy(), it is the same on all.
inline bool spans_ranks(const at::Tensor& tensor) {
  const ProxyOwner* owner = owner_of(tensor);
  return owner != nullptr && owner->spans_ranks();
}
/// Lends `memory` to the storage of proxies. Without `has_memory`, asking for its pointer throws.
void lend_memory(c10::StorageImpl& storage, void* memory, bool has_memory);

/// A proxy with the sizes and strides of `model`.
at::Tensor make_proxy(const c10::Storage& storage, c10::ScalarType type, const at::Tensor& model,
                      int64_t offset);
/// Makes a proxy tell its owner about pointers. LibTorch's own views and `set_data` do not.
void watch_pointers(const at::Tensor& proxy);
/// Gives every handle of `tensor` this storage, which makes it a proxy or an ordinary tensor.
/// `tensor` must be neither sparse nor lazy.
void move_to_storage(const at::Tensor& tensor, c10::Storage storage);

/// While one lives, this thread looks at proxies' storages for an op, and not for the program.
class WithinProxyOp {
 public:
  WithinProxyOp();
  WithinProxyOp(const WithinProxyOp&) = delete;
  WithinProxyOp& operator=(const WithinProxyOp&) = delete;
  ~WithinProxyOp();
};

/// Whether the caller is the runtime at its own work, in a PlainOps, and not one of the program's
/// ops.
bool is_runtimes_op();

}  // namespace mezzo::detail::compat
