#include "autocast/precision/shadows.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "autocast/fusion/expression.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/product.h"
#include "autocast/fusion/type_changes.h"
#include "autocast/precision/samples.h"
#include "env/backends.h"
#include "mezzo/autocast.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

/// Bounds the memory of a check in a program that keeps every activation.
constexpr size_t kMostShadows = 1024;

int64_t elements_in_storage_of(const at::Tensor& tensor) {
  return static_cast<int64_t>(compat::storage_as_it_is(tensor).nbytes() / tensor.itemsize());
}

bool fills_storage(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() && tensor.numel() == elements_in_storage_of(tensor);
}

at::Tensor viewed_like(const at::Tensor& tensor, const at::Tensor& elements) {
  return elements.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

uint64_t fingerprint_of(const at::Tensor& flat) {
  if (flat.is_cpu()) return XXH3_64bits(flat.const_data_ptr(), flat.nbytes());
  // The sum sees a change to any one value, and the sample sees values change places.
  const c10::ScalarType bits = flat.element_size() == 2 ? c10::kShort : c10::kInt;
  const std::vector<float> sample = sample_of(flat, 256);
  return XXH3_64bits_withSeed(sample.data(), sample.size() * sizeof(float),
                              flat.view(bits).sum(bits).item<int64_t>());
}

int64_t references_among(c10::ArrayRef<c10::IValue> values, const compat::WeakTensor& tensor) {
  return std::count_if(values.begin(), values.end(), [&](const c10::IValue& value) {
    return value.isTensor() && tensor.is(value.toTensor());
  });
}

}  // namespace

bool can_have_shadow(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != c10::kStrided || tensor.is_nested()) return false;
  const c10::Storage& storage = compat::storage_as_it_is(tensor);
  return (upcast(tensor.scalar_type()) == c10::kFloat || tensor.scalar_type() == c10::kDouble) &&
         tensor.numel() > 0 && !tensor.is_neg() && storage &&
         (tensor.key_set().has(compat::kLazyKey) ||
          compat::has_memory(*compat::identity_of(storage)));
}

at::Tensor peek(const at::Tensor& tensor) {
  const std::shared_ptr<Expression> expression = any_expression_of(tensor);
  if (!expression) return tensor;
  const compat::PlainOps plain;
  if (expression_of<Product>(tensor)) return {};
  if (expression_of<Copied>(tensor)) return peek(as_stored(tensor));
  const at::Tensor stored = expression->stored_as(tensor.scalar_type());
  return viewed_like(tensor, stored.defined() ? stored : expression->compute(tensor.scalar_type()));
}

at::Tensor UnstoredShadow::rows(int64_t first, int64_t count) const {
  const at::Tensor part = input.narrow(0, first, count);
  return bias.defined() ? at::addmm(bias, part, weights) : part.mm(weights);
}

int64_t Shadows::Counted::held() const {
  int64_t count = 0;
  for (const Hold& hold : holds) count += hold.node.expired() ? 0 : hold.count;
  return count;
}

Shadows::Entry::Entry(const at::Tensor& tensor)
    : storage(compat::storage_as_it_is(tensor).getWeakStorageImpl()),
      type(tensor.scalar_type()),
      size(elements_in_storage_of(tensor)) {
  add_handle(tensor);
}

void Shadows::Entry::add_handle(const at::Tensor& tensor) {
  const auto is_gone = [](const Handle& each) { return each.tensor.expired(); };
  handles.erase(std::remove_if(handles.begin(), handles.end(), is_gone), handles.end());
  for (const at::Tensor& each : {tensor, compat::base_of(tensor)}) {
    const auto is_it = [&](const Handle& handle) { return handle.tensor.is(each); };
    if (std::none_of(handles.begin(), handles.end(), is_it)) {
      handles.push_back({{}, compat::WeakTensor(each)});
    }
  }
}

bool Shadows::Entry::is_in_reach() const {
  int64_t alive = 0, references = 0;
  for (const Handle& handle : handles) {
    const int64_t count = handle.tensor.use_count();
    if (count == 0) continue;
    ++alive;
    // A view holds its base.
    references += count - handle.held() - (handle.tensor.lock().is_view() ? 1 : 0);
  }
  // `.data()` and the like make a handle with no op.
  return references > 0 || static_cast<int64_t>(storage.use_count()) > alive + held();
}

at::Tensor Shadows::Entry::actual() const {
  c10::intrusive_ptr<c10::StorageImpl> memory = storage.lock();
  if (!memory || !compat::has_memory(*memory)) return {};
  const at::TensorOptions options = at::TensorOptions(type).device(memory->device());
  return at::empty({0}, options).set_(c10::Storage(std::move(memory)));
}

bool Shadows::Entry::materialize_node() const {
  return std::any_of(handles.begin(), handles.end(), [](const Handle& handle) {
    const at::Tensor tensor = handle.tensor.lock();
    if (!expression_of<graph::NodeExpression>(tensor)) return false;
    materialize(tensor);
    return true;
  });
}

bool Shadows::Entry::is_intact() const {
  const at::Tensor values = actual();
  return !values.defined() || fingerprint == fingerprint_of(values);
}

Shadows::Entry* Shadows::entry_of(const at::Tensor& tensor) {
  if (entries_.empty() || !can_have_shadow(tensor)) return nullptr;
  const c10::StorageImpl* storage = compat::identity_of(compat::storage_as_it_is(tensor));
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return compat::identity_of(entry.storage) == storage && entry.type == tensor.scalar_type() &&
           entry.size == elements_in_storage_of(tensor);
  });
  return found != entries_.end() ? &*found : nullptr;
}

Shadows::Entry& Shadows::new_entry(const at::Tensor& tensor) {
  if (entries_.size() == kMostShadows) entries_.pop_back();
  return entries_.emplace_front(tensor);
}

at::Tensor Shadows::exact(const at::Tensor& tensor) {
  Entry* entry = entry_of(tensor);
  if (entry == nullptr) return {};
  const compat::PlainOps plain;
  if (const std::optional<UnstoredShadow> shadow = std::exchange(entry->unstored, std::nullopt)) {
    entry->elements = shadow->rows(0, shadow->input.size(0)).flatten();
  }
  return viewed_like(tensor, entry->elements);
}

UnstoredShadow* Shadows::unstored(const at::Tensor& tensor) {
  Entry* entry = entry_of(tensor);
  return entry != nullptr && entry->unstored ? &*entry->unstored : nullptr;
}

bool Shadows::set(const at::Tensor& tensor, const at::Tensor& exact, std::any note) {
  // ZeRO reuses a proxy's memory, and an expanded tensor cannot be written.
  if (compat::is_proxy(tensor) || at::has_internal_overlap(tensor) == at::MemOverlap::Yes)
    return false;
  const compat::PlainOps plain;
  Entry* entry = entry_of(tensor);
  // A small part of a huge storage, such as one row of a replay buffer, gets no shadow.
  constexpr int64_t kLargestStorageForPart = 1 << 22;
  if (entry == nullptr &&
      elements_in_storage_of(tensor) > std::max(kLargestStorageForPart, 16 * tensor.numel())) {
    return false;
  }
  if (entry != nullptr && entry->unstored) this->exact(tensor);
  if (entry == nullptr) entry = &new_entry(tensor);
  const c10::ScalarType wide = upcast(tensor.scalar_type());
  const bool can_keep = fills_storage(tensor) && fills_storage(exact) && !exact.is_inference() &&
                        compat::has_same_layout(tensor, exact) && exact.scalar_type() == wide &&
                        exact.use_count() == 1 &&
                        exact.storage().use_count() <= (exact.is_view() ? 2U : 1U);
  if (can_keep) {
    entry->elements = exact.as_strided({exact.numel()}, {1}, 0);
  } else {
    if (!entry->elements.defined()) {
      if (!fills_storage(tensor)) materialize(tensor);
      entry->elements = fills_storage(tensor)
                            ? at::empty({entry->size}, tensor.options().dtype(wide))
                            : entry->actual().to(wide, /*non_blocking=*/false, /*copy=*/true);
    }
    viewed_like(tensor, entry->elements).copy_(exact);
  }
  entry->note = std::move(note);
  entry->fingerprint.reset();
  return true;
}

void Shadows::set(const at::Tensor& tensor, UnstoredShadow shadow, std::any note) {
  Entry* entry = entry_of(tensor);
  if (entry == nullptr) entry = &new_entry(tensor);
  entry->unstored = std::move(shadow);
  entry->note = std::move(note);
  entry->fingerprint.reset();
}

Shadows::Parcel Shadows::pack(const at::Tensor& tensor) {
  const Entry* entry = entry_of(tensor);
  if (entry == nullptr) return {};
  if (entry->unstored && fills_storage(tensor)) return {{}, entry->unstored, entry->note};
  return {exact(tensor), std::nullopt, entry->note};
}

void Shadows::unpack(const at::Tensor& copy, Parcel parcel) {
  if (parcel.unstored && fills_storage(copy)) {
    set(copy, std::move(*parcel.unstored), std::move(parcel.note));
  } else if (parcel.exact.defined()) {
    set(copy, parcel.exact.clone(), std::move(parcel.note));
  }
}

void Shadows::forget(const at::Tensor& tensor) {
  const Entry* found = entry_of(tensor);
  entries_.remove_if([&](const Entry& entry) { return &entry == found; });
}

void Shadows::keep_only_data() {
  const auto has_graph = [](const Handle& handle) {
    const at::Tensor tensor = handle.tensor.lock();
    return tensor.defined() && tensor.requires_grad();
  };
  entries_.remove_if([&](const Entry& entry) {
    return entry.unstored || !entry.is_in_reach() ||
           std::any_of(entry.handles.begin(), entry.handles.end(), has_graph);
  });
  const compat::PlainOps plain;
  for (Entry& entry : entries_) {
    if (!entry.fingerprint && entry.materialize_node())
      entry.fingerprint = fingerprint_of(entry.actual());
  }
  entries_.remove_if([](const Entry& entry) { return !entry.fingerprint; });
}

void Shadows::before_op(const std::vector<at::Tensor>& inputs,
                        c10::ArrayRef<c10::IValue> arguments) {
  const compat::PlainOps plain;
  for (Entry& entry : entries_) entry.is_input = false;
  for (const at::Tensor& input : inputs) {
    Entry* entry = entry_of(input);
    if (entry == nullptr) continue;
    entry->is_input = true;
    entry->add_handle(input);
  }
  entries_.remove_if([](const Entry& entry) {
    if (entry.is_input) return !entry.is_intact();
    // A tensor that was materialized outside any op may have been written through its pointer.
    const bool is_unknown = !entry.fingerprint && entry.actual().defined();
    return is_unknown || !entry.is_in_reach();
  });
  for (Entry& entry : entries_) {
    if (!entry.is_input) continue;
    entry.before_op = static_cast<int64_t>(entry.storage.use_count());
    for (Handle& handle : entry.handles) {
      handle.before_op = handle.tensor.use_count() - references_among(arguments, handle.tensor);
    }
  }
}

void Shadows::after_op(const std::vector<at::Tensor>& inputs, c10::ArrayRef<c10::IValue> returned) {
  compat::NodePointer node;
  for (const c10::IValue& value : returned) {
    const auto results = value.isTensorList() ? value.toListRef() : c10::ArrayRef(value);
    for (const c10::IValue& result : results) {
      if (!result.isTensor() || !result.toTensor().defined()) continue;
      const at::Tensor& tensor = result.toTensor();
      if (!node) node = tensor.grad_fn();
      Entry* entry = entry_of(tensor);
      if (entry == nullptr) continue;
      entry->add_handle(tensor);
      // A view takes no hold. An op that writes is counted by the storage alone.
      const auto is_it = [&](const at::Tensor& input) { return input.is_same(tensor); };
      const bool is_written = std::any_of(inputs.begin(), inputs.end(), is_it);
      if (!entry->is_input) entry->before_op = static_cast<int64_t>(entry->handles.size());
      if (!entry->is_input || is_written) {
        const int64_t taken = static_cast<int64_t>(entry->storage.use_count()) - entry->before_op;
        if (node && taken > 0) entry->holds.push_back({compat::WeakNode(node), taken});
      }
      entry->is_input = false;
    }
  }
  const compat::PlainOps plain;
  for (Entry& entry : entries_) {
    if (std::exchange(entry.is_input, false) && node) {
      const auto note_hold = [&](Counted& counted, int64_t now) {
        if (now > counted.before_op)
          counted.holds.push_back({compat::WeakNode(node), now - counted.before_op});
      };
      note_hold(entry, static_cast<int64_t>(entry.storage.use_count()));
      for (Handle& handle : entry.handles) note_hold(handle, handle.tensor.use_count());
    }
    if (entry.fingerprint) continue;
    if (const at::Tensor values = entry.actual(); values.defined()) {
      entry.fingerprint = fingerprint_of(values);
    }
  }
}

void Shadows::overwrite_tensors() {
  const compat::PlainOps plain;
  entries_.remove_if([](const Entry& entry) {
    if (env::is_16_bit(entry.type) || entry.unstored) return false;
    const bool was_deferred = !entry.fingerprint && entry.materialize_node();
    if (!entry.fingerprint && !was_deferred) return false;
    const at::Tensor values = entry.actual();
    if (values.defined() && (was_deferred || entry.is_intact())) values.copy_(entry.elements);
    return true;
  });
}

}  // namespace mezzo::detail::autocast
