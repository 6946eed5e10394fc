#pragma once

#include <torch/csrc/autograd/function.h>

#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace mezzo::detail::compat {

using torch::autograd::Edge;
using torch::autograd::Node;
using Gradients = std::vector<at::Tensor>;

/// Autograd holds its nodes by shared_ptr or by intrusive_ptr, depending on LibTorch's version.
using NodePointer = decltype(Edge::function);

template <class Pointer>
struct WeakOf {
  using Type = c10::weak_intrusive_ptr<typename Pointer::element_type>;
};
template <class Kind>
struct WeakOf<std::shared_ptr<Kind>> {
  using Type = std::weak_ptr<Kind>;
};
using WeakNode = WeakOf<NodePointer>::Type;

template <class Kind, class Pointer = NodePointer, class... Arguments>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<Node>>) {
    return Pointer(new Kind(std::forward<Arguments>(arguments)...));
  } else {
    return c10::make_intrusive<Kind>(std::forward<Arguments>(arguments)...);
  }
}

/// The node whose backward this thread is running, or null.
inline const Node* current_node() { return torch::autograd::get_current_node().get(); }

/// Tells a node from an earlier one that had the same address.
inline uint64_t serial_number_of(const Node& node) { return node.sequence_nr(); }

}  // namespace mezzo::detail::compat
