#include "autocast/activations.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "autocast/fusion/lazy_tensor.h"
#include "env/backends.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/hooked_tensor.h"
#include "torch_compat/tensor_internals.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

const c10::StorageImpl* storage_key_of(const at::Tensor& tensor) {
  const bool is_dense = tensor.defined() && tensor.layout() == c10::kStrided;
  return is_dense ? compat::identity_of(compat::storage_as_it_is(tensor)) : nullptr;
}

}  // namespace

void Activations::add(const at::Tensor& result, ResultKind kind) {
  if (storage_key_of(result) == nullptr || !env::is_16_bit(result.scalar_type())) return;
  if (made_.size() >= next_sweep_) {
    for (auto each = made_.begin(); each != made_.end();) {
      each = each->second.storage.expired() ? made_.erase(each) : std::next(each);
    }
    next_sweep_ = 2 * made_.size() + 64;
  }
  made_.insert_or_assign(storage_key_of(result),
                         Made{compat::storage_as_it_is(result).getWeakStorageImpl(), kind});
}

const Activations::Made* Activations::find(const at::Tensor& tensor) const {
  if (made_.empty() || !env::is_16_bit(tensor.scalar_type())) return nullptr;
  const auto found = made_.find(storage_key_of(tensor));
  return found != made_.end() ? &found->second : nullptr;
}

bool Activations::has(const at::Tensor& tensor) const { return find(tensor) != nullptr; }

ResultKind Activations::result_kind_of(const at::Tensor& tensor) const {
  const Made* made = find(tensor);
  return made != nullptr ? made->kind : ResultKind::other;
}

bool Activations::widen_in_place(const at::Tensor& low) {
  const auto is_linked = [&](const Link& each) { return each.base.is(compat::base_of(low)); };
  if (!has(low) || has_aliases(low) || !low.is_non_overlapping_and_dense() || low.is_nested() ||
      (low.is_leaf() && low.requires_grad()) || low.retains_grad() || low._fw_grad(0).defined() ||
      low.is_inference() != c10::InferenceMode::is_enabled() || at::isTensorSubclassLike(low) ||
      compat::is_tracing() ||
      (low.is_view() && std::any_of(links_.begin(), links_.end(), is_linked))) {
    return false;
  }
  const c10::AutoGradMode keep_history(low.requires_grad());
  const at::Tensor wide = low.to(c10::kFloat);
  if (!compat::share_hook(low, wide)) {
    materialize(low);
    materialize(wide);
  }
  compat::become(low, wide);
  if (wide.requires_grad()) {
    compat::share_history(low, wide);
  }
  return true;
}

void Activations::link(const at::Tensor& low, const at::Tensor& copy) {
  if (!has(low) || low.is_nested()) return;
  if (links_.size() == links_.capacity()) {
    const auto is_broken = [](const Link& each) {
      return each.base.expired() || each.copy.expired();
    };
    links_.erase(std::remove_if(links_.begin(), links_.end(), is_broken), links_.end());
  }
  links_.push_back({compat::WeakTensor(compat::base_of(low)), c10::DimVector(low.sizes()),
                    c10::DimVector(low.strides()), low.storage_offset(), compat::WeakTensor(copy)});
}

void Activations::after_write(const at::Tensor& written) {
  if (links_.empty()) return;
  const auto low_side = [](const Link& link, const at::Tensor& base) {
    const bool is_full = base.sizes() == c10::IntArrayRef(link.sizes) &&
                         base.strides() == c10::IntArrayRef(link.strides);
    return is_full ? base : base.as_strided(link.sizes, link.strides, link.offset);
  };
  const c10::StorageImpl* changed = storage_key_of(written);
  const Link* source = nullptr;
  for (const Link& link : links_) {
    const at::Tensor base = link.base.lock(), copy = link.copy.lock();
    if (!base.defined() || storage_key_of(copy) != changed || source != nullptr) continue;
    widen_in_place(base);
    low_side(link, base).copy_(copy);
    changed = storage_key_of(base);
    source = &link;
  }
  for (const Link& link : links_) {
    const at::Tensor base = link.base.lock(), copy = link.copy.lock();
    if (&link == source || !copy.defined() || storage_key_of(base) != changed) continue;
    copy.copy_(low_side(link, base));
  }
}

void Activations::clear() {
  if (!made_.empty()) made_.clear();
  links_.clear();
}

Activations& thread_activations() {
  thread_local Activations activations;
  return activations;
}

}  // namespace mezzo::detail::autocast
