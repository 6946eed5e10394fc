#include "autocast/fusion/deferred.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include "autocast/fusion/consumers.h"
#include "autocast/fusion/deferral.h"
#include "autocast/fusion/region_deferrals.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail {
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

/// A view op is running, which asks for a storage only to share it.
thread_local bool makes_view = false;

/// Every way to a tensor's pointer passes has_storage() or storage().
class DeferredImpl final : public c10::TensorImpl {
 public:
  DeferredImpl(std::shared_ptr<Deferral> deferral, c10::Storage storage,
               const at::TensorOptions& options)
      : TensorImpl(std::move(storage), c10::DispatchKeySet(options.computeDispatchKey()),
                   options.dtype()),
        deferral_(std::move(deferral)) {
    key_set_ = key_set_.add(kDeferredKey);
  }

  /// An alias of `model` that lacks only its history.
  DeferredImpl(std::shared_ptr<Deferral> deferral, const TensorImpl& model,
               const c10::VariableVersion& version, bool allows_metadata_change)
      : TensorImpl(VIEW, c10::Storage(model.unsafe_storage()), model.key_set(), model.dtype()),
        deferral_(std::move(deferral)) {
    copy_tensor_metadata(&model, this, version, allows_metadata_change);
    key_set_ = key_set_.add(kDeferredKey);
  }

  const std::shared_ptr<Deferral>& deferral() const { return deferral_; }

  bool has_storage() const override {
    if (!makes_view) deferral_->settle_for_pointer();
    return TensorImpl::has_storage();
  }

  const c10::Storage& storage() const override {
    if (!makes_view) deferral_->settle_for_pointer();
    return TensorImpl::storage();
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      const c10::VariableVersion& version, bool allows_metadata_change) const override {
    return c10::make_intrusive<DeferredImpl>(deferral_, *this, version, allows_metadata_change);
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      c10::VariableVersion&& version, bool allows_metadata_change) const override {
    const c10::VariableVersion taken = std::move(version);
    return shallow_copy_and_detach(taken, allows_metadata_change);
  }

  void release_resources() override {
    TensorImpl::release_resources();
    deferral_ = nullptr;
  }

 private:
  std::shared_ptr<Deferral> deferral_;
};

const DeferredImpl* deferred_impl_of(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.key_set().has(kDeferredKey)) return nullptr;
  return dynamic_cast<const DeferredImpl*>(tensor.unsafeGetTensorImpl());
}

}  // namespace

at::Tensor defer(std::shared_ptr<Recipe> recipe, const at::TensorOptions& options,
                 c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  register_consumers();
  const c10::InferenceMode no_inference(false);
  c10::Storage storage(c10::Storage::use_byte_size_t(),
                       c10::multiply_integers(sizes) * options.dtype().itemsize(),
                       at::DataPtr(nullptr, options.device()));
  auto deferral =
      std::make_shared<Deferral>(std::move(recipe), storage, options.dtype().toScalarType());
  add_to_region(deferral);
  at::Tensor tensor =
      at::detail::make_tensor<DeferredImpl>(std::move(deferral), std::move(storage), options);
  const c10::DimVector contiguous = c10::contiguous_strides(sizes);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
      sizes, strides.empty() ? c10::IntArrayRef(contiguous) : strides);
  return tensor;
}

std::shared_ptr<Recipe> any_recipe_of(const at::Tensor& tensor) {
  const DeferredImpl* impl = deferred_impl_of(tensor);
  if (impl == nullptr || tensor.is_neg() || !impl->deferral()->is_on_current_stream()) return {};
  return impl->deferral()->recipe();
}

at::Tensor values_as(const at::Tensor& tensor, c10::ScalarType type) {
  at::Tensor whole;
  if (tensor.scalar_type() != type && any_recipe_of(tensor)) {
    const auto elements = static_cast<int64_t>(storage_as_it_is(tensor).nbytes());
    whole = deferred_impl_of(tensor)->deferral()->whole_as(type, elements / tensor.element_size());
  }
  if (!whole.defined()) {
    const PlainOps plain;
    return tensor.tensor_data().to(type);
  }
  at::Tensor alias = whole.tensor_data();
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(
      tensor.sizes(), tensor.strides(), whole.storage_offset() + tensor.storage_offset());
  return alias;
}

void settle(const at::Tensor& tensor) {
  if (const DeferredImpl* impl = deferred_impl_of(tensor)) impl->deferral()->settle();
}

at::Tensor deferred_view(const at::Tensor& tensor, c10::function_ref<at::Tensor()> make_view) {
  const DeferredImpl* source = deferred_impl_of(tensor);
  if (source == nullptr) return make_view();
  const bool was_making_view = std::exchange(makes_view, true);
  const auto restore = c10::make_scope_exit([&] { makes_view = was_making_view; });
  at::Tensor view = make_view();
  if (deferred_impl_of(view) != nullptr) return view;
  c10::TensorImpl& plain = *view.unsafeGetTensorImpl();
  auto impl = c10::make_intrusive<DeferredImpl>(source->deferral(), plain, plain.version_counter(),
                                                plain.allow_tensor_metadata_change());
  impl->set_autograd_meta(std::move(history_of(plain)));
  return at::Tensor(std::move(impl));
}

bool has_aliases(const at::Tensor& tensor, size_t harmless) {
  if (!tensor.is_view()) return storage_as_it_is(tensor).use_count() > 1 + harmless;
  return tensor._base().use_count() > 1 || storage_as_it_is(tensor).use_count() > 2 + harmless;
}

}  // namespace mezzo::detail
