#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/ArrayRef.h>

#include <utility>

namespace mezzo::detail::autocast {

/// The arguments of one op call, on the dispatcher's stack.
class OpArguments {
 public:
  OpArguments(c10::IValue* first, size_t count) : first_(first), count_(count) {}

  size_t size() const { return count_; }
  bool empty() const { return count_ == 0; }
  const c10::IValue& operator[](size_t index) const { return first_[index]; }
  bool changed() const { return changed_; }

  void set(size_t index, c10::IValue value) {
    first_[index] = std::move(value);
    changed_ = true;
  }

  /// Visits the defined tensors of one argument: itself, or the elements of a list.
  template <class Visit>
  void for_each_tensor(size_t index, Visit visit) const {
    const auto visit_defined = [&](const c10::IValue& value) {
      if (value.toTensor().defined()) visit(value.toTensor());
    };
    if (first_[index].isTensor()) {
      visit_defined(first_[index]);
    } else if (first_[index].isTensorList()) {
      for (const c10::IValue& element : first_[index].toListRef()) visit_defined(element);
    }
  }

  template <class Visit>
  void for_each_tensor(Visit visit) const {
    for (size_t i = 0; i < count_; ++i) for_each_tensor(i, visit);
  }

  template <class Predicate>
  bool any_tensor(Predicate predicate) const {
    bool any = false;
    for_each_tensor([&](const at::Tensor& tensor) { any = any || predicate(tensor); });
    return any;
  }

  /// Replaces each tensor of one argument for which `selects(tensor)` holds by `cast(tensor)`.
  template <class Selects, class Cast>
  void cast(size_t index, Selects selects, Cast cast) {
    bool any = false;
    for_each_tensor(index, [&](const at::Tensor& tensor) { any = any || selects(tensor); });
    if (!any) return;
    if (first_[index].isTensor()) return set(index, cast(first_[index].toTensor()));
    // The list may be the caller's own, so it is not edited in place.
    c10::List<at::Tensor> list;
    for (const c10::IValue& element : first_[index].toListRef()) {
      const at::Tensor& tensor = element.toTensor();
      list.push_back(tensor.defined() && selects(tensor) ? cast(tensor) : tensor);
    }
    set(index, std::move(list));
  }

 private:
  c10::IValue* first_;
  size_t count_;
  bool changed_ = false;
};

}  // namespace mezzo::detail::autocast
