// Tells a shared loader when the program drops its iterator, as `break` does.
//
// LibTorch's `begin()` is not virtual, its iterator reports nothing, and a loader of another type
// would break programs that pass it beside one of LibTorch's. What is left to adapt is the pointer
// that `begin()` makes. Only that function's body names it, so the order of includes does not
// matter.
#pragma once

#include <torch/data/iterator.h>

#include <functional>
#include <memory>
#include <utility>

namespace mezzo::detail {

/// A shared loader sets it in `begin()`, for the iterator that is made next. It must not throw.
template <class Batch>
inline thread_local std::function<void()> on_iterator_dropped;

template <class Batch>
using IteratorState = torch::data::detail::ValidIterator<Batch>;

template <class Batch>
struct DeleteIteratorState : std::default_delete<IteratorState<Batch>> {};

}  // namespace mezzo::detail

/// It has the layout and the members of the usual one.
template <class Batch>
class std::unique_ptr<mezzo::detail::IteratorState<Batch>>  // NOLINT(cert-dcl58-cpp)
    : public unique_ptr<mezzo::detail::IteratorState<Batch>,
                        mezzo::detail::DeleteIteratorState<Batch>> {
  using State = mezzo::detail::IteratorState<Batch>;
  using Base = unique_ptr<State, mezzo::detail::DeleteIteratorState<Batch>>;

 public:
  using Base::Base;

  explicit unique_ptr(State* state) : Base(state) {
    const auto notify = std::exchange(mezzo::detail::on_iterator_dropped<Batch>, nullptr);
    if (!notify) return;
    const std::shared_ptr<void> watch(nullptr, [notify](void* /*none*/) { notify(); });
    state->next_batch_ = [next = std::move(state->next_batch_), watch] { return next(); };
  }
};
