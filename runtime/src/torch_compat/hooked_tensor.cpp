#include "torch_compat/hooked_tensor.h"

#include <c10/util/ScopeExit.h>

#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::compat {
namespace {

// LibTorch has no call that takes a tensor's history from it. An explicit instantiation may name a
// private member.
using AutogradHistory = std::unique_ptr<c10::AutogradMetaInterface>;
AutogradHistory& history_of(c10::TensorImpl& tensor);

template <AutogradHistory c10::TensorImpl::* Member>
struct HistoryAccess {
  friend AutogradHistory& history_of(c10::TensorImpl& tensor) { return tensor.*Member; }
};
template struct HistoryAccess<&c10::TensorImpl::autograd_meta_>;

/// Set while a view op runs. It asks for the storage only to share it, so the hook is skipped.
thread_local bool makes_view = false;

/// Every way to a tensor's pointer passes has_storage() or storage().
class HookedImpl final : public c10::TensorImpl {
 public:
  HookedImpl(std::shared_ptr<PointerHook> hook, c10::Storage storage,
             const at::TensorOptions& options)
      : TensorImpl(std::move(storage), c10::DispatchKeySet(options.computeDispatchKey()),
                   options.dtype()),
        hook_(std::move(hook)) {
    key_set_ = key_set_.add(kLazyKey);
  }

  /// An alias of `model` that lacks only its history.
  HookedImpl(std::shared_ptr<PointerHook> hook, const TensorImpl& model,
             const c10::VariableVersion& version, bool allows_metadata_change)
      : TensorImpl(VIEW, c10::Storage(model.unsafe_storage()), model.key_set(), model.dtype()),
        hook_(std::move(hook)) {
    copy_tensor_metadata(&model, this, version, allows_metadata_change);
    key_set_ = key_set_.add(kLazyKey);
  }

  const std::shared_ptr<PointerHook>& hook() const { return hook_; }
  void set_hook(std::shared_ptr<PointerHook> hook) { hook_ = std::move(hook); }

  bool has_storage() const override {
    if (!makes_view) hook_->before_pointer();
    return TensorImpl::has_storage();
  }

  const c10::Storage& storage() const override {
    if (!makes_view) hook_->before_pointer();
    return TensorImpl::storage();
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      const c10::VariableVersion& version, bool allows_metadata_change) const override {
    return c10::make_intrusive<HookedImpl>(hook_, *this, version, allows_metadata_change);
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      c10::VariableVersion&& version, bool allows_metadata_change) const override {
    const c10::VariableVersion taken = std::move(version);
    return shallow_copy_and_detach(taken, allows_metadata_change);
  }

  void release_resources() override {
    TensorImpl::release_resources();
    hook_ = nullptr;
  }

 private:
  std::shared_ptr<PointerHook> hook_;
};

HookedImpl* hooked_impl_of(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.key_set().has(kLazyKey)) return nullptr;
  return dynamic_cast<HookedImpl*>(tensor.unsafeGetTensorImpl());
}

}  // namespace

at::Tensor make_hooked_tensor(std::shared_ptr<PointerHook> hook, c10::Storage storage,
                              const at::TensorOptions& options) {
  return at::detail::make_tensor<HookedImpl>(std::move(hook), std::move(storage), options);
}

std::shared_ptr<PointerHook> pointer_hook_of(const at::Tensor& tensor) {
  const HookedImpl* impl = hooked_impl_of(tensor);
  return impl != nullptr ? impl->hook() : nullptr;
}

bool share_hook(const at::Tensor& tensor, const at::Tensor& other) {
  HookedImpl *target = hooked_impl_of(tensor), *source = hooked_impl_of(other);
  if (target == nullptr || source == nullptr) return false;
  target->set_hook(source->hook());
  return true;
}

at::Tensor hooked_view(const at::Tensor& tensor, c10::function_ref<at::Tensor()> make_view) {
  const HookedImpl* source = hooked_impl_of(tensor);
  if (source == nullptr) return make_view();
  const bool was_making_view = std::exchange(makes_view, true);
  const auto restore = c10::make_scope_exit([&] { makes_view = was_making_view; });
  at::Tensor view = make_view();
  if (hooked_impl_of(view) != nullptr) return view;
  c10::TensorImpl& plain = *view.unsafeGetTensorImpl();
  auto impl = c10::make_intrusive<HookedImpl>(source->hook(), plain, plain.version_counter(),
                                              plain.allow_tensor_metadata_change());
  impl->set_autograd_meta(std::move(history_of(plain)));
  return at::Tensor(std::move(impl));
}

}  // namespace mezzo::detail::compat
