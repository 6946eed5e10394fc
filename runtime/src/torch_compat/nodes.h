#pragma once

#include <torch/csrc/autograd/function.h>

#include <memory>
#include <type_traits>
#include <utility>

namespace mezzo::detail::compat {

/// Autograd holds its nodes by shared_ptr or by intrusive_ptr, depending on LibTorch's version.
using NodePointer = decltype(torch::autograd::Edge::function);

template <class Pointer>
struct WeakOf {
  using Type = c10::weak_intrusive_ptr<typename Pointer::element_type>;
};
template <class Node>
struct WeakOf<std::shared_ptr<Node>> {
  using Type = std::weak_ptr<Node>;
};
using WeakNode = WeakOf<NodePointer>::Type;

template <class Kind, class Pointer = NodePointer, class... Arguments>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    return Pointer(new Kind(std::forward<Arguments>(arguments)...));
  } else {
    return c10::make_intrusive<Kind>(std::forward<Arguments>(arguments)...);
  }
}

}  // namespace mezzo::detail::compat
