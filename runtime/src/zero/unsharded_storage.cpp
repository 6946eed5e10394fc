#include "zero/unsharded_storage.h"

#include <string>
#include <utility>

namespace mezzo::detail::zero {

UnshardedStorage::UnshardedStorage(int64_t size, c10::ScalarType type, c10::Device device,
                                   const char* contents)
    : size_(size),
      type_(type),
      device_(device),
      storage_(compat::make_proxy_storage(
          size * c10::elementSize(type), device,
          std::string("mezzo: ") + contents +
              " is sharded, and has memory only while a LibTorch op runs on it.\nTake the pointer "
              "from its clone(), write to it with copy_, save it with mezzo::save, or use a lower "
              "ZeRO stage.")) {}

void UnshardedStorage::set_owner(compat::ProxyOwner* owner) {
  owner_ = owner;
  compat::set_owner(storage_, owner);
}

void UnshardedStorage::take_proxies_of(UnshardedStorage& other) {
  std::swap(storage_, other.storage_);
  for (UnshardedStorage* each : {this, &other}) {
    each->set_owner(each->owner_);
    each->allow_pointers(each->allows_pointers_);
  }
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
  allows_pointers_ = allows;
  compat::lend_memory(compat::impl_of(storage_), allows ? memory_.data_ptr() : nullptr, allows);
}

}  // namespace mezzo::detail::zero
