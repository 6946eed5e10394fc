#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "torch_compat/nodes.h"

namespace mezzo::detail::compat {

/// Hooks on autograd's nodes that last as long as this object. No backward pass may be running
/// when one is added or they are removed.
class NodeHooks {
 public:
  using Gradients = torch::autograd::variable_list;
  using Hook = std::function<Gradients(const Gradients&)>;

  NodeHooks() = default;
  NodeHooks(const NodeHooks&) = delete;
  NodeHooks& operator=(const NodeHooks&) = delete;
  ~NodeHooks() {
    for (const auto& [node, added] : added_) {
      const auto remove_from = [hook = added](auto& hooks) {
        const auto is_it = [&](const auto& each) { return each.get() == hook; };
        hooks.erase(std::remove_if(hooks.begin(), hooks.end(), is_it), hooks.end());
      };
      remove_from(node->pre_hooks());
      remove_from(node->post_hooks());
    }
  }

  /// `hook` may replace the gradients that the node gets.
  void before(const NodePointer& node, Hook hook) {
    auto own = std::make_unique<Before>(std::move(hook));
    added_.emplace_back(node, own.get());
    node->add_pre_hook(std::move(own));
  }

  /// `hook` may replace the gradients that the node has made.
  void after(const NodePointer& node, Hook hook) {
    auto own = std::make_unique<After>(std::move(hook));
    added_.emplace_back(node, own.get());
    node->add_post_hook(std::move(own));
  }

 private:
  struct Before : torch::autograd::FunctionPreHook {
    explicit Before(Hook given) : hook(std::move(given)) {}
    Gradients operator()(const Gradients& gradients) override { return hook(gradients); }
    Hook hook;
  };
  struct After : torch::autograd::FunctionPostHook {
    explicit After(Hook given) : hook(std::move(given)) {}
    Gradients operator()(const Gradients& made, const Gradients& /*got*/) override {
      return hook(made);
    }
    Hook hook;
  };

  std::vector<std::pair<NodePointer, const void*>> added_;
};

}  // namespace mezzo::detail::compat
