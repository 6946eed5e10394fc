#include "audit/shadows.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "support/backends.h"
#include "support/stand_in.h"

namespace mezzo::detail::audit {
namespace {

/// Autograd keeps most activations alive, and a shadow for each would triple their memory.
constexpr size_t kMostShadows = 64;

// Asking a stand-in for its pointer would throw.
bool has_memory(const c10::Storage& storage) {
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get() != nullptr;
}

int64_t elements_in_storage_of(const at::Tensor& tensor) {
  return static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize());
}

at::Tensor viewed_like(const at::Tensor& tensor, const at::Tensor& elements) {
  return elements.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

}  // namespace

bool can_have_shadow(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != c10::kStrided || tensor.is_nested()) return false;
  return (tensor.scalar_type() == c10::kFloat || is_16_bit(tensor.scalar_type())) &&
         tensor.numel() > 0 && !tensor.is_neg() && tensor.has_storage() &&
         has_memory(tensor.storage());
}

Shadows::Entry* Shadows::entry_of(const at::Tensor& tensor) {
  if (!can_have_shadow(tensor)) return nullptr;
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl() &&
           entry.type == tensor.scalar_type() &&
           entry.elements.numel() == elements_in_storage_of(tensor);
  });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return &entries_.front();
}

Shadows::Found Shadows::find(const at::Tensor& tensor) {
  const Entry* entry = entry_of(tensor);
  return entry != nullptr ? Found{viewed_like(tensor, entry->elements), entry->lineage} : Found{};
}

void Shadows::set(const at::Tensor& tensor, const at::Tensor& exact, Lineage lineage) {
  // ZeRO reuses a stand-in's memory, and an expanded tensor cannot be written.
  if (is_stand_in(tensor) || at::has_internal_overlap(tensor) == at::MemOverlap::Yes) return;
  if (entry_of(tensor) == nullptr) {
    entries_.remove_if([](const Entry& entry) { return entry.storage.expired(); });
    if (entries_.size() == kMostShadows) entries_.pop_back();
    const at::Tensor whole = at::empty({0}, tensor.options()).set_(tensor.storage());
    entries_.push_front({tensor.storage().getWeakStorageImpl(),
                         tensor.scalar_type(),
                         whole.to(c10::kFloat, /*non_blocking=*/false, /*copy=*/true),
                         {}});
  }
  viewed_like(tensor, entries_.front().elements).copy_(exact);
  entries_.front().lineage = std::move(lineage);
}

void Shadows::forget(const at::Tensor& tensor) {
  if (entry_of(tensor) != nullptr) entries_.pop_front();
}

}  // namespace mezzo::detail::audit
