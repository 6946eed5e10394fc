#include "autocast/fusion/lazy_tensor.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include "autocast/fusion/consumers.h"
#include "autocast/fusion/lazy_storage.h"
#include "autocast/fusion/region_lazy_tensors.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::autocast {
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
class LazyImpl final : public c10::TensorImpl {
 public:
  LazyImpl(std::shared_ptr<LazyStorage> lazy_storage, c10::Storage storage,
           const at::TensorOptions& options)
      : TensorImpl(std::move(storage), c10::DispatchKeySet(options.computeDispatchKey()),
                   options.dtype()),
        lazy_storage_(std::move(lazy_storage)) {
    key_set_ = key_set_.add(kLazyKey);
  }

  /// An alias of `model` that lacks only its history.
  LazyImpl(std::shared_ptr<LazyStorage> lazy_storage, const TensorImpl& model,
           const c10::VariableVersion& version, bool allows_metadata_change)
      : TensorImpl(VIEW, c10::Storage(model.unsafe_storage()), model.key_set(), model.dtype()),
        lazy_storage_(std::move(lazy_storage)) {
    copy_tensor_metadata(&model, this, version, allows_metadata_change);
    key_set_ = key_set_.add(kLazyKey);
  }

  const std::shared_ptr<LazyStorage>& lazy_storage() const { return lazy_storage_; }

  bool has_storage() const override {
    if (!makes_view) lazy_storage_->materialize_for_pointer();
    return TensorImpl::has_storage();
  }

  const c10::Storage& storage() const override {
    if (!makes_view) lazy_storage_->materialize_for_pointer();
    return TensorImpl::storage();
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      const c10::VariableVersion& version, bool allows_metadata_change) const override {
    return c10::make_intrusive<LazyImpl>(lazy_storage_, *this, version, allows_metadata_change);
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      c10::VariableVersion&& version, bool allows_metadata_change) const override {
    const c10::VariableVersion taken = std::move(version);
    return shallow_copy_and_detach(taken, allows_metadata_change);
  }

  void release_resources() override {
    TensorImpl::release_resources();
    lazy_storage_ = nullptr;
  }

 private:
  std::shared_ptr<LazyStorage> lazy_storage_;
};

const LazyImpl* lazy_impl_of(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.key_set().has(kLazyKey)) return nullptr;
  return dynamic_cast<const LazyImpl*>(tensor.unsafeGetTensorImpl());
}

}  // namespace

at::Tensor make_lazy(std::shared_ptr<Expression> expression, const at::TensorOptions& options,
                     c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  register_consumers();
  const c10::InferenceMode no_inference(false);
  c10::Storage storage(c10::Storage::use_byte_size_t(),
                       c10::multiply_integers(sizes) * options.dtype().itemsize(),
                       at::DataPtr(nullptr, options.device()));
  auto lazy_storage =
      std::make_shared<LazyStorage>(std::move(expression), storage, options.dtype().toScalarType());
  add_to_region(lazy_storage);
  at::Tensor tensor =
      at::detail::make_tensor<LazyImpl>(std::move(lazy_storage), std::move(storage), options);
  const c10::DimVector contiguous = c10::contiguous_strides(sizes);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
      sizes, strides.empty() ? c10::IntArrayRef(contiguous) : strides);
  return tensor;
}

std::shared_ptr<Expression> any_expression_of(const at::Tensor& tensor) {
  const LazyImpl* impl = lazy_impl_of(tensor);
  if (impl == nullptr || tensor.is_neg() || !impl->lazy_storage()->is_on_current_stream())
    return {};
  return impl->lazy_storage()->expression();
}

at::Tensor values_as(const at::Tensor& tensor, c10::ScalarType type) {
  at::Tensor whole;
  if (tensor.scalar_type() != type && any_expression_of(tensor)) {
    const auto elements = static_cast<int64_t>(storage_as_it_is(tensor).nbytes());
    whole = lazy_impl_of(tensor)->lazy_storage()->whole_as(type, elements / tensor.element_size());
  }
  if (!whole.defined()) {
    const compat::PlainOps plain;
    return tensor.tensor_data().to(type);
  }
  at::Tensor alias = whole.tensor_data();
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(
      tensor.sizes(), tensor.strides(), whole.storage_offset() + tensor.storage_offset());
  return alias;
}

void materialize(const at::Tensor& tensor) {
  if (const LazyImpl* impl = lazy_impl_of(tensor)) impl->lazy_storage()->materialize();
}

at::Tensor lazy_view(const at::Tensor& tensor, c10::function_ref<at::Tensor()> make_view) {
  const LazyImpl* source = lazy_impl_of(tensor);
  if (source == nullptr) return make_view();
  const bool was_making_view = std::exchange(makes_view, true);
  const auto restore = c10::make_scope_exit([&] { makes_view = was_making_view; });
  at::Tensor view = make_view();
  if (lazy_impl_of(view) != nullptr) return view;
  c10::TensorImpl& plain = *view.unsafeGetTensorImpl();
  auto impl = c10::make_intrusive<LazyImpl>(source->lazy_storage(), plain, plain.version_counter(),
                                            plain.allow_tensor_metadata_change());
  impl->set_autograd_meta(std::move(history_of(plain)));
  return at::Tensor(std::move(impl));
}

bool has_aliases(const at::Tensor& tensor, size_t harmless) {
  if (!tensor.is_view()) return storage_as_it_is(tensor).use_count() > 1 + harmless;
  return tensor._base().use_count() > 1 || storage_as_it_is(tensor).use_count() > 2 + harmless;
}

}  // namespace mezzo::detail::autocast
