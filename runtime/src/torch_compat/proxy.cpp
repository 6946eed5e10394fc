#include "torch_compat/proxy.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <typeinfo>
#include <utility>

#include "torch_compat/class_change.h"
#include "torch_compat/refusing_storage.h"
#include "torch_compat/tensor_internals.h"
#include "torch_compat/views.h"

namespace mezzo::detail::compat {
namespace {

thread_local int proxy_ops_running = 0;

struct ProxyStorage final : RefusingStorage {
  using RefusingStorage::RefusingStorage;

  void release_resources() override {
    StorageImpl::release_resources();
    owner = nullptr;
    kept = nullptr;
  }

  ProxyOwner* owner = nullptr;
  std::shared_ptr<void> kept;
};

ProxyStorage* as_proxy_storage(const c10::Storage& storage) {
  c10::StorageImpl* impl = storage.unsafeGetStorageImpl();
  return impl != nullptr && typeid(*impl) == typeid(ProxyStorage) ? static_cast<ProxyStorage*>(impl)
                                                                  : nullptr;
}

/// Every way to a tensor's pointer passes has_storage() or storage(). This class adds no member, so
/// that a tensor which the program already holds can be given it.
class ProxyImpl final : public c10::TensorImpl {
 public:
  using TensorImpl::TensorImpl;

  bool has_storage() const override {
    tell_owner();
    return TensorImpl::has_storage();
  }

  const c10::Storage& storage() const override {
    tell_owner();
    return TensorImpl::storage();
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      const c10::VariableVersion& version, bool allows_metadata_change) const override {
    c10::intrusive_ptr<TensorImpl> copy =
        TensorImpl::shallow_copy_and_detach(version, allows_metadata_change);
    of(*copy);
    return copy;
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      c10::VariableVersion&& version, bool allows_metadata_change) const override {
    const c10::VariableVersion taken = std::move(version);
    return shallow_copy_and_detach(taken, allows_metadata_change);
  }

  /// Changes the class of a plain tensor to this one, and returns null for any other kind.
  static ProxyImpl* of(TensorImpl& tensor) {
    static const auto* example = new ProxyImpl(
        c10::DispatchKey::CPU, caffe2::TypeMeta::Make<float>(), c10::Device(c10::kCPU));
    return change_class(tensor, *example);
  }

  void move_to(c10::Storage storage) {
    key_set_ =
        as_proxy_storage(storage) != nullptr ? key_set_.add(kProxyKey) : key_set_.remove(kProxyKey);
    storage_ = std::move(storage);
  }

 private:
  void tell_owner() const {
    if (proxy_ops_running > 0 || thread_keys().excluded_.has(kCheckKey)) return;
    const ProxyStorage* own = as_proxy_storage(storage_);
    if (own == nullptr) return;
    const WithinProxyOp within;
    if (own->owner != nullptr) own->owner->before_pointer();
    own->before_pointer();
  }
};

}  // namespace

c10::Storage make_proxy_storage(size_t bytes, c10::Device device, std::string refusal) {
  return {c10::make_intrusive<ProxyStorage>(bytes, device, std::move(refusal))};
}

void set_owner(const c10::Storage& storage, ProxyOwner* owner, std::shared_ptr<void> kept) {
  ProxyStorage& own = *as_proxy_storage(storage);
  own.owner = owner;
  own.kept = std::move(kept);
}

ProxyOwner* owner_of(const at::Tensor& tensor) {
  const ProxyStorage* storage =
      is_proxy(tensor) ? as_proxy_storage(storage_as_it_is(tensor)) : nullptr;
  return storage != nullptr ? storage->owner : nullptr;
}

at::Tensor rounded_view_of(const at::Tensor& tensor) {
  ProxyOwner* owner = owner_of(tensor);
  const at::Tensor all = owner != nullptr ? owner->rounded() : at::Tensor();
  if (!all.defined()) return {};
  return same_view_of(storage_as_it_is(all), tensor, all.scalar_type(), all.key_set());
}

void lend_memory(c10::StorageImpl& storage, void* memory, bool has_memory) {
  dynamic_cast<ProxyStorage&>(storage).lend(memory, has_memory);
}

at::Tensor make_proxy(const c10::Storage& storage, c10::ScalarType type, const at::Tensor& model,
                      int64_t offset) {
  const c10::InferenceMode no_inference(false);
  const c10::DispatchKey key = at::TensorOptions(storage.device()).computeDispatchKey();
  at::Tensor tensor = at::detail::make_tensor<ProxyImpl>(c10::Storage(storage),
                                                         c10::DispatchKeySet(key).add(kProxyKey),
                                                         c10::scalarTypeToTypeMeta(type));
  set_geometry(tensor, model.sizes(), model.strides(), offset);
  return tensor;
}

void watch_pointers(const at::Tensor& proxy) {
  if (is_proxy(proxy)) ProxyImpl::of(*proxy.unsafeGetTensorImpl());
}

void move_to_storage(const at::Tensor& tensor, c10::Storage storage) {
  ProxyImpl* impl = ProxyImpl::of(*tensor.unsafeGetTensorImpl());
  TORCH_INTERNAL_ASSERT(impl != nullptr);
  impl->move_to(std::move(storage));
}

WithinProxyOp::WithinProxyOp() { ++proxy_ops_running; }
WithinProxyOp::~WithinProxyOp() { --proxy_ops_running; }

bool is_runtimes_op() {
  return thread_keys().excluded_.has(kCheckKey) && !c10::GradMode::is_enabled();
}

}  // namespace mezzo::detail::compat
