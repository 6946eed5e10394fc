#include "zero/unsharded_storage.h"

#include <c10/core/InferenceMode.h>

#include <string>
#include <utility>

#include "torch_compat/proxy.h"

namespace mezzo::detail::zero {
namespace {

// LibTorch can make a storage refuse its pointer, but has no call to undo that. An explicit
// instantiation may name a private member.
bool& refuses_pointer(c10::StorageImpl& storage);

template <bool c10::StorageImpl::* Flag>
struct StorageAccess {
  friend bool& refuses_pointer(c10::StorageImpl& storage) { return storage.*Flag; }
};
template struct StorageAccess<&c10::StorageImpl::throw_on_immutable_data_ptr_>;

}  // namespace

UnshardedStorage::UnshardedStorage(int64_t size, c10::ScalarType type, c10::Device device,
                                   const char* contents)
    : size_(size),
      type_(type),
      storage_(c10::Storage::use_byte_size_t(), size * c10::elementSize(type),
               at::DataPtr(nullptr, device)) {
  storage_.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
      std::string("mezzo: ") + contents +
      " is sharded, and has memory only while a LibTorch op runs on it.\nTake the pointer from its "
      "clone(), write to it with copy_, save it with mezzo::save, or use a lower ZeRO stage.");
}

at::Tensor UnshardedStorage::proxy(const at::Tensor& model, int64_t offset) const {
  const c10::InferenceMode no_inference(false);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage_),
      c10::DispatchKeySet(options().computeDispatchKey()).add(compat::kProxyKey),
      c10::scalarTypeToTypeMeta(type_));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(), offset);
  return tensor;
}

void UnshardedStorage::unshard(at::Tensor memory) {
  memory_ = std::move(memory);
  opened_on_.emplace(memory_.device());
}

void UnshardedStorage::admit_current_stream() {
  if (opened_on_->admit_current_stream())
    compat::record_stream(memory_, compat::current_stream(memory_.device()));
}

void UnshardedStorage::reshard() {
  allow_pointers(false);
  memory_.reset();
}

void UnshardedStorage::allow_pointers(bool allows) {
  refuses_pointer(*storage_.unsafeGetStorageImpl()) = !allows;
  storage_.set_data_ptr_noswap(
      at::DataPtr(allows ? memory_.data_ptr() : nullptr, storage_.device()));
}

}  // namespace mezzo::detail::zero
