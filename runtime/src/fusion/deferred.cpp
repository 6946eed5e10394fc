#include "fusion/deferred.h"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "fusion/consumers.h"
#include "mezzo/error.h"
#include "support/backends.h"
#include "weights/plain_ops.h"

namespace mezzo::detail {
namespace {

const c10::Storage& storage_as_it_is(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage();
}

void order_after(c10::Stream earlier, c10::Stream later) {
  if (earlier == later) return;
  c10::Event event(earlier.device_type());
  event.record(earlier);
  event.block(later);
}

/// What a deferred tensor and its aliases share.
class Deferral {
 public:
  Deferral(std::shared_ptr<Recipe> recipe, const c10::Storage& storage, c10::ScalarType type)
      : recipe_(std::move(recipe)),
        storage_(storage.getWeakStorageImpl()),
        type_(type),
        stream_(current_stream(storage.device())) {}

  bool is_settled() const { return is_settled_; }
  bool is_on_current_stream() const { return stream_ == current_stream(stream_.device()); }

  std::shared_ptr<Recipe> recipe() {
    const std::lock_guard lock(mutex_);
    return recipe_;
  }

  void settle() {
    if (is_settled_) return;
    const std::lock_guard lock(mutex_);
    const c10::intrusive_ptr<c10::StorageImpl> storage = storage_.lock();
    if (!recipe_ || !storage) return;
    const at::Tensor values = compute();
    c10::StorageImpl& source = *values.storage().unsafeGetStorageImpl();
    TORCH_INTERNAL_ASSERT(is_sole_owner(values) && values.nbytes() == storage->nbytes());
    storage->set_data_ptr_noswap(source.set_data_ptr(at::DataPtr(nullptr, source.device())));
    storage->set_allocator(source.allocator());
    storage->set_resizable(source.resizable());
    recipe_ = nullptr;
    converted_.reset();
    is_settled_ = true;
  }

  /// Undefined if it is settled.
  at::Tensor whole_as(c10::ScalarType type, int64_t elements) {
    const std::lock_guard lock(mutex_);
    if (!recipe_) return {};
    recipe_->check_inputs();
    if (at::Tensor stored = recipe_->stored_as(type); stored.defined()) return stored;
    if (!converted_.defined() || converted_.scalar_type() != type) {
      converted_ = defer(recipe_, at::TensorOptions(type).device(stream_.device()), {elements});
    }
    return converted_;
  }

 private:
  // On the stream that would have computed it at once, which owns its inputs' memory.
  at::Tensor compute() const {
    recipe_->check_inputs();
    const PlainOps plain;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const c10::Stream reader = current_stream(stream_.device());
    const c10::StreamGuard on_own_stream(stream_);
    at::Tensor values = recipe_->compute(type_);
    order_after(stream_, reader);
    return values;
  }

  std::mutex mutex_;
  std::atomic<bool> is_settled_{false};
  std::shared_ptr<Recipe> recipe_;
  /// Weak, since autograd adds in place only to memory that has one owner.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
  c10::ScalarType type_;
  c10::Stream stream_;
  at::Tensor converted_;
};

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
      : TensorImpl(std::move(storage),
                   c10::DispatchKeySet(options.computeDispatchKey()).add(kDeferredKey),
                   options.dtype()),
        deferral_(std::move(deferral)) {}

  /// An alias of `model` that lacks only its history.
  DeferredImpl(std::shared_ptr<Deferral> deferral, const TensorImpl& model,
               const c10::VariableVersion& version, bool allows_metadata_change)
      : TensorImpl(VIEW, c10::Storage(model.unsafe_storage()), model.key_set(), model.dtype()),
        deferral_(std::move(deferral)) {
    copy_tensor_metadata(&model, this, version, allows_metadata_change);
  }

  const std::shared_ptr<Deferral>& deferral() const { return deferral_; }

  void become_ordinary() {
    deferral_->settle();
    key_set_ = key_set_.remove(kDeferredKey);
  }

  bool has_storage() const override {
    if (!makes_view) deferral_->settle();
    return TensorImpl::has_storage();
  }

  const c10::Storage& storage() const override {
    if (!makes_view) deferral_->settle();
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

DeferredImpl* deferred_impl_of(const at::Tensor& tensor) {
  return may_be_deferred(tensor) ? dynamic_cast<DeferredImpl*>(tensor.unsafeGetTensorImpl())
                                 : nullptr;
}

/// Those that were made in this thread's outermost region.
thread_local std::vector<std::weak_ptr<Deferral>> region_deferrals;

void forget_finished_deferrals() {
  const auto is_finished = [](const std::weak_ptr<Deferral>& entry) {
    const std::shared_ptr<Deferral> deferral = entry.lock();
    return !deferral || deferral->is_settled();
  };
  region_deferrals.erase(
      std::remove_if(region_deferrals.begin(), region_deferrals.end(), is_finished),
      region_deferrals.end());
}

void settle_those_that(c10::function_ref<bool(const Recipe&)> selects) {
  forget_finished_deferrals();
  // By index, since a recipe may defer more.
  for (size_t i = 0, count = region_deferrals.size(); i < std::min(count, region_deferrals.size());
       ++i) {
    const std::shared_ptr<Deferral> deferral = region_deferrals[i].lock();
    const std::shared_ptr<Recipe> recipe = deferral ? deferral->recipe() : nullptr;
    if (recipe && selects(*recipe)) deferral->settle();
  }
}

}  // namespace

bool Recipe::reads(const at::Tensor& tensor) const {
  return std::any_of(inputs_and_versions_.begin(), inputs_and_versions_.end(), [&](auto& input) {
    return storage_as_it_is(input.first).is_alias_of(storage_as_it_is(tensor));
  });
}

void Recipe::check_inputs() const {
  for (const auto& [input, version] : inputs_and_versions_) {
    if (input._version() == version) continue;
    throw Error(c10::str("a tensor of shape ", input.sizes(),
                         " was changed in place, outside its region or on another thread, before "
                         "a fused op had read it.\nChange a clone of it, or set "
                         "MEZZO_FUSIONS=none."));
  }
}

at::Tensor Recipe::watch(const at::Tensor& input) {
  if (!input.defined()) return {};
  return inputs_and_versions_.emplace_back(input.tensor_data(), input._version()).first;
}

at::Tensor defer(std::shared_ptr<Recipe> recipe, const at::TensorOptions& options,
                 c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  register_consumers();
  const c10::InferenceMode no_inference(false);
  c10::Storage storage(c10::Storage::use_byte_size_t(),
                       c10::multiply_integers(sizes) * options.dtype().itemsize(),
                       at::DataPtr(nullptr, options.device()));
  auto deferral =
      std::make_shared<Deferral>(std::move(recipe), storage, options.dtype().toScalarType());
  if (current_mode() != RegionMode::off) {
    if (region_deferrals.size() == region_deferrals.capacity()) forget_finished_deferrals();
    region_deferrals.push_back(deferral);
  }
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
  if (DeferredImpl* impl = deferred_impl_of(tensor)) impl->become_ordinary();
}

void settle_readers_of(const at::Tensor& written) {
  if (region_deferrals.empty()) return;
  settle_those_that([&](const Recipe& recipe) { return recipe.reads(written); });
}

void settle_region() noexcept {
  if (region_deferrals.empty()) return;
  try {
    settle_those_that([](const Recipe& recipe) { return !recipe.may_outlive_region(); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  region_deferrals.clear();
}

at::Tensor deferred_view(const at::Tensor& tensor, c10::function_ref<at::Tensor()> make_view) {
  const std::shared_ptr<Deferral> deferral = deferred_impl_of(tensor)->deferral();
  const bool was_making_view = std::exchange(makes_view, true);
  const auto restore = c10::make_scope_exit([&] { makes_view = was_making_view; });
  at::Tensor view = make_view();
  if (deferred_impl_of(view) != nullptr) return view;
  c10::TensorImpl& plain = *view.unsafeGetTensorImpl();
  auto impl = c10::make_intrusive<DeferredImpl>(deferral, plain, plain.version_counter(),
                                                plain.allow_tensor_metadata_change());
  impl->set_autograd_meta(std::move(history_of(plain)));
  return at::Tensor(std::move(impl));
}

bool has_aliases(const at::Tensor& tensor) {
  if (!tensor.is_view()) return storage_as_it_is(tensor).use_count() > 1;
  return tensor._base().use_count() > 1 || storage_as_it_is(tensor).use_count() > 2;
}

}  // namespace mezzo::detail
