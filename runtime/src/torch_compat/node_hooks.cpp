#include "torch_compat/node_hooks.h"

#include <algorithm>
#include <memory>

#include "torch_compat/gradient_types.h"

namespace mezzo::detail::compat {
namespace {

using HookPointer = std::unique_ptr<torch::autograd::FunctionPreHook>;

struct HookBefore : torch::autograd::FunctionPreHook {
  explicit HookBefore(Hook given, HookPointer original = nullptr)
      : hook(std::move(given)), replaced(std::move(original)) {}
  Gradients operator()(const Gradients& gradients) override { return hook(gradients); }

  Hook hook;
  HookPointer replaced;
};

struct HookAfter : torch::autograd::FunctionPostHook {
  explicit HookAfter(Hook given) : hook(std::move(given)) {}
  Gradients operator()(const Gradients& made, const Gradients& /*got*/) override {
    return hook(made);
  }

  Hook hook;
};

template <class Visit>
void for_each_tensor_hook(const std::vector<NodePointer>& nodes, Visit visit) {
  for (const NodePointer& node : nodes) {
    for (HookPointer& hook : node->tensor_pre_hooks()) visit(hook, /*retains=*/false);
    for (auto& [output, hook] : node->retains_grad_hooks()) visit(hook, /*retains=*/true);
  }
}

}  // namespace

NodeHooks::~NodeHooks() {
  for (const auto& [edge, type] : widened_) set_gradient_type(*edge.function, edge.input_nr, type);
  for (const auto& [node, added] : added_) {
    const auto remove_from = [hook = added](auto& hooks) {
      const auto is_it = [&](const auto& each) { return each.get() == hook; };
      hooks.erase(std::remove_if(hooks.begin(), hooks.end(), is_it), hooks.end());
    };
    remove_from(node->pre_hooks());
    remove_from(node->post_hooks());
  }
}

void NodeHooks::before(const NodePointer& node, Hook hook) {
  auto own = std::make_unique<HookBefore>(std::move(hook));
  added_.emplace_back(node, own.get());
  node->add_pre_hook(std::move(own));
}

void NodeHooks::after(const NodePointer& node, Hook hook) {
  auto own = std::make_unique<HookAfter>(std::move(hook));
  added_.emplace_back(node, own.get());
  node->add_post_hook(std::move(own));
}

void NodeHooks::delay_rounding(const NodePointer& node, c10::ScalarType type) {
  for (const Edge& edge : node->next_edges()) {
    if (!edge.is_valid() || gradient_type(*edge.function, edge.input_nr) != type) continue;
    widened_.emplace_back(edge, type);
    set_gradient_type(*edge.function, edge.input_nr, c10::kFloat);
    before(edge.function, [input = edge.input_nr, type](Gradients gradients) {
      if (gradients[input].defined()) gradients[input] = gradients[input].to(type);
      return gradients;
    });
  }
}

ReplacedTensorHooks::ReplacedTensorHooks(std::vector<NodePointer> nodes, const Replace& replace)
    : nodes_(std::move(nodes)) {
  for_each_tensor_hook(nodes_, [&](HookPointer& hook, bool retains) {
    if (!hook) return;
    Hook stand_in = replace(std::ref(*hook), retains);
    hook = std::make_unique<HookBefore>(std::move(stand_in), std::move(hook));
  });
}

ReplacedTensorHooks::~ReplacedTensorHooks() {
  for_each_tensor_hook(nodes_, [](HookPointer& hook, bool /*retains*/) {
    if (auto* stand_in = dynamic_cast<HookBefore*>(hook.get()))
      hook = HookPointer(std::move(stand_in->replaced));
  });
}

bool is_observed(Node& node) {
  if (!node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty()) return true;
  const auto* plans = torch::autograd::get_current_graph_task_exec_info();
  if (plans == nullptr) return false;
  const auto plan = plans->find(&node);
  return plan != plans->end() && plan->second.captures_ != nullptr;
}

}  // namespace mezzo::detail::compat
