#include "zero/unsharded_storage.h"

#include <c10/core/InferenceMode.h>

#include <string>
#include <utility>

#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::zero {

UnshardedStorage::UnshardedStorage(int64_t size, c10::ScalarType type, c10::Device device,
                                   const char* contents)
    : size_(size),
      type_(type),
      storage_(c10::Storage::use_byte_size_t(), size * c10::elementSize(type),
               at::DataPtr(nullptr, device)) {
  compat::set_pointer_error(
      storage_,
      std::string("mezzo: ") + contents +
          " is sharded, and has memory only while a LibTorch op runs on it.\nTake the pointer from "
          "its "
          "clone(), write to it with copy_, save it with mezzo::save, or use a lower ZeRO stage.");
}

at::Tensor UnshardedStorage::proxy(const at::Tensor& model, int64_t offset) const {
  const c10::InferenceMode no_inference(false);
  at::Tensor tensor = compat::tensor_over(
      storage_, c10::DispatchKeySet(options().computeDispatchKey()).add(compat::kProxyKey), type_);
  compat::set_geometry(tensor, model.sizes(), model.strides(), offset);
  return tensor;
}

void UnshardedStorage::unshard(at::Tensor memory) {
  memory_ = std::move(memory);
  unsharded_on_.emplace(memory_.device());
}

void UnshardedStorage::admit_current_stream() {
  if (unsharded_on_->admit_current_stream())
    compat::record_stream(memory_, compat::current_stream(memory_.device()));
}

void UnshardedStorage::reshard() {
  allow_pointers(false);
  memory_.reset();
}

void UnshardedStorage::allow_pointers(bool allows) {
  compat::set_refuses_pointer(storage_, !allows);
  storage_.set_data_ptr_noswap(
      at::DataPtr(allows ? memory_.data_ptr() : nullptr, storage_.device()));
}

}  // namespace mezzo::detail::zero
