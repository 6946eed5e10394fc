// Temporary hooks on autograd's nodes. No backward pass may be running when one is added or
// removed.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "torch_compat/nodes.h"

namespace mezzo::detail::compat {

using Hook = std::function<Gradients(const Gradients&)>;

/// Hooks that last as long as this object.
class NodeHooks {
 public:
  NodeHooks() = default;
  NodeHooks(const NodeHooks&) = delete;
  NodeHooks& operator=(const NodeHooks&) = delete;
  ~NodeHooks();

  /// `hook` may replace the gradients that the node gets.
  void before(const NodePointer& node, Hook hook);
  /// `hook` may replace the gradients that the node has made.
  void after(const NodePointer& node, Hook hook);
  /// Keeps the node's gradients in fp32 until its hooks have run. Autograd would first round those
  /// that belong to tensors of `type`.
  void delay_rounding(const NodePointer& node, c10::ScalarType type);

 private:
  std::vector<std::pair<NodePointer, const void*>> added_;
  std::vector<std::pair<Edge, c10::ScalarType>> widened_;
};

/// While it lives, other hooks stand in for those of `register_hook` and `retain_grad`.
class ReplacedTensorHooks {
 public:
  /// Is given each original, which may be called for as long as its node lives.
  using Replace = std::function<Hook(Hook original, bool retains_gradient)>;

  ReplacedTensorHooks(std::vector<NodePointer> nodes, const Replace& replace);
  ReplacedTensorHooks(const ReplacedTensorHooks&) = delete;
  ReplacedTensorHooks& operator=(const ReplacedTensorHooks&) = delete;
  ~ReplacedTensorHooks();

 private:
  std::vector<NodePointer> nodes_;
};

/// Whether the running backward pass hands the gradient of one of the node's results to the
/// program: through a hook, `retain_grad`, or as what `grad` returns.
bool is_observed(Node& node);

}  // namespace mezzo::detail::compat
