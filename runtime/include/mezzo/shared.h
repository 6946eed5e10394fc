// One kind of pointer for a model or an optimizer, however the program holds it.
#pragma once

#include <torch/nn/pimpl.h>

#include <memory>
#include <type_traits>
#include <utility>

namespace mezzo::detail {

template <class T, class = void>
struct PointeeOf {
  using Type = T;
};
template <class T>
struct PointeeOf<T, std::void_t<decltype(*std::declval<T&>())>> {
  using Type = std::remove_reference_t<decltype(*std::declval<T&>())>;
};
template <class Held>
using Pointee = typename PointeeOf<std::decay_t<Held>>::Type;

/// Shares what can be shared, takes what is moved in, and only points to the rest.
template <class Held>
std::shared_ptr<Pointee<Held>> share(Held&& held) {
  using Pointer = std::shared_ptr<Pointee<Held>>;
  using Plain = std::decay_t<Held>;
  if constexpr (torch::detail::is_module_holder<Plain>::value) {
    return held.is_empty() ? nullptr : held.ptr();
  } else if constexpr (std::is_convertible_v<Held, Pointer>) {
    return std::forward<Held>(held);
  } else if constexpr (!std::is_same_v<Plain, Pointee<Held>>) {
    return Pointer(Pointer(), held ? &*held : nullptr);
  } else if constexpr (std::is_lvalue_reference_v<Held>) {
    return Pointer(Pointer(), &held);
  } else {
    return std::make_shared<Plain>(std::forward<Held>(held));
  }
}

}  // namespace mezzo::detail
