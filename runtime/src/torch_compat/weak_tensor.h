// State that follows a tensor without keeping it alive.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <unordered_map>

namespace mezzo::detail::compat {

/// A weak reference. While it lives the tensor's address is not reused, so that is a safe identity.
class WeakTensor {
 public:
  WeakTensor() : WeakTensor(at::Tensor()) {}
  explicit WeakTensor(const at::Tensor& tensor) : impl_(tensor.getIntrusivePtr()) {}

  /// Undefined once the tensor is gone.
  at::Tensor lock() const { return at::Tensor(impl_.lock()); }
  bool expired() const { return impl_.expired(); }
  int64_t use_count() const { return static_cast<int64_t>(impl_.use_count()); }
  bool is(const at::Tensor& tensor) const {
    return impl_._unsafe_get_target() == tensor.unsafeGetTensorImpl();
  }

 private:
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> impl_;
};

template <class Value>
class WeakTensorMap {
 public:
  Value& operator[](const at::Tensor& tensor) {
    if (Value* found = find(tensor)) return *found;
    if (entries_.size() >= next_sweep_) sweep();
    return entries_.emplace(tensor.unsafeGetTensorImpl(), Entry{WeakTensor(tensor), Value()})
        .first->second.value;
  }

  Value* find(const at::Tensor& tensor) {
    const auto found = entries_.find(tensor.unsafeGetTensorImpl());
    return found == entries_.end() ? nullptr : &found->second.value;
  }

  /// Calls `visit(tensor, value)` for the tensors that are still alive.
  template <class Visit>
  void for_each(Visit visit) {
    for (auto& [impl, entry] : entries_) {
      if (const at::Tensor tensor = entry.tensor.lock(); tensor.defined()) {
        visit(tensor, entry.value);
      }
    }
  }

  void erase(const at::Tensor& tensor) { entries_.erase(tensor.unsafeGetTensorImpl()); }

  /// Drops the values of tensors that are gone. Adding entries does so now and then.
  void sweep() {
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      entry = entry->second.tensor.expired() ? entries_.erase(entry) : std::next(entry);
    }
    next_sweep_ = std::max(kFirstSweep, 2 * entries_.size());
  }

  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    WeakTensor tensor;
    Value value;
  };
  static constexpr size_t kFirstSweep = 64;

  std::unordered_map<const c10::TensorImpl*, Entry> entries_;
  size_t next_sweep_ = kFirstSweep;
};

}  // namespace mezzo::detail::compat
