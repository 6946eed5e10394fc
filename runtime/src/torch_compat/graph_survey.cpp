#include "torch_compat/graph_survey.h"

#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>

#include "torch_compat/autograd_internals.h"
#include "torch_compat/scripted_backward.h"

namespace mezzo::detail::compat {
namespace {

const torch::autograd::AccumulateGrad* as_accumulator(const Node* node) {
  if (node == nullptr || node->num_outputs() != 0) return nullptr;
  return dynamic_cast<const torch::autograd::AccumulateGrad*>(node);
}

enum class NodeOrigin { library, script, program, recomputation };

NodeOrigin origin_of(const Node& node) {
  thread_local ska::flat_hash_map<const std::type_info*, NodeOrigin> known;
  const auto [found, is_new] = known.emplace(&typeid(node), NodeOrigin::library);
  if (!is_new) return found->second;
  const std::string_view name = typeid(node).name();
  if (is_scripted_backward(node)) found->second = NodeOrigin::script;
  if (name.find("RecomputeBackward") != std::string_view::npos)
    found->second = NodeOrigin::recomputation;
  if (name.find("CppNode") != std::string_view::npos &&
      name.find("5mezzo6detail") == std::string_view::npos) {
    found->second = NodeOrigin::program;
  }
  // A function written in Python, around a trainer in an extension module.
  if (name.find("8autograd6PyNode") != std::string_view::npos) found->second = NodeOrigin::program;
  return found->second;
}

/// `hash_code` reads the whole name each time, and an address would differ between the ranks.
size_t hash_of_kind(const Node& node) {
  thread_local ska::flat_hash_map<const std::type_info*, size_t> known;
  const auto [found, is_new] = known.emplace(&typeid(node), 0);
  if (is_new) found->second = typeid(node).hash_code();
  return found->second;
}

/// Calls `visit(edge)` once for each node, with the first edge that reaches it.
template <class Visit>
void for_each_node(const std::vector<at::Tensor>& roots, Visit visit) {
  ska::flat_hash_set<const Node*> seen;
  std::vector<const Node*> unvisited;
  const auto reach = [&](const Edge& edge) {
    const Node* node = edge.function.get();
    if (node == nullptr || !seen.insert(node).second) return;
    visit(edge);
    unvisited.push_back(node);
  };
  // The accumulator of a root that is itself a leaf lives only as long as its edge.
  std::vector<Edge> root_edges;
  for (const at::Tensor& root : roots) reach(root_edges.emplace_back(gradient_edge(root)));
  while (!unvisited.empty()) {
    const Node* node = unvisited.back();
    unvisited.pop_back();
    for (const Edge& edge : node->next_edges()) reach(edge);
  }
}

}  // namespace

GraphSurvey survey_graph(const std::vector<at::Tensor>& roots) {
  GraphSurvey survey;
  ska::flat_hash_set<const c10::TensorImpl*> leaves;
  for_each_node(roots, [&](const Edge& edge) {
    Node* node = edge.function.get();
    if (const auto* accumulator = as_accumulator(node)) {
      // A leaf whose type has changed has a new accumulator, and older graphs keep the old one.
      if (!leaves.insert(accumulator->variable.unsafeGetTensorImpl()).second) return;
      survey.leaves.push_back(accumulator->variable);
    }
    survey.form = c10::hash_combine(survey.form, hash_of_kind(*node));
    const NodeOrigin origin = origin_of(*node);
    if (origin == NodeOrigin::script) survey.has_scripted_nodes = true;
    if (origin == NodeOrigin::recomputation) survey.recomputations.push_back(edge.function);
    if (origin == NodeOrigin::program) survey.custom_nodes.push_back(edge.function);
    if (!node->tensor_pre_hooks().empty() || !node->retains_grad_hooks().empty()) {
      survey.hooked.push_back(edge.function);
    }
  });
  return survey;
}

bool passes_through(const std::vector<at::Tensor>& roots, c10::ScalarType type) {
  bool does = false;
  for_each_node(roots, [&](const Edge& edge) {
    const auto& metadata = edge.function->input_metadata(edge.input_nr);
    does = does || (!metadata.was_default_constructed() && metadata.dtype() == type);
  });
  return does;
}

std::unordered_set<const Node*> nodes_behind(const std::vector<at::Tensor>& roots) {
  std::unordered_set<const Node*> nodes;
  for_each_node(roots, [&](const Edge& edge) { nodes.insert(edge.function.get()); });
  return nodes;
}

std::vector<NodePointer> accumulators_behind(const std::vector<at::Tensor>& roots) {
  std::vector<NodePointer> accumulators;
  for_each_node(roots, [&](const Edge& edge) {
    if (as_accumulator(edge.function.get()) != nullptr) accumulators.push_back(edge.function);
  });
  return accumulators;
}

// Autograd runs the latest node first, so a leaf is finished by the earliest node that uses it.
std::vector<at::Tensor> leaves_by_arrival(const std::vector<at::Tensor>& roots) {
  std::vector<at::Tensor> leaves;
  ska::flat_hash_map<const c10::TensorImpl*, uint64_t> first_uses;
  const auto note_use = [&](const Node* node, uint64_t user) {
    const auto* accumulator = as_accumulator(node);
    if (accumulator == nullptr) return;
    const auto [first, is_new] =
        first_uses.emplace(accumulator->variable.unsafeGetTensorImpl(), user);
    if (is_new) leaves.push_back(accumulator->variable);
    first->second = std::min(first->second, user);
  };
  for_each_node(roots, [&](const Edge& edge) {
    note_use(edge.function.get(), UINT64_MAX);
    for (const Edge& next : edge.function->next_edges()) {
      note_use(next.function.get(), edge.function->sequence_nr());
    }
  });
  std::stable_sort(leaves.begin(), leaves.end(), [&](const at::Tensor& a, const at::Tensor& b) {
    return first_uses[a.unsafeGetTensorImpl()] > first_uses[b.unsafeGetTensorImpl()];
  });
  return leaves;
}

void release_graph(const std::vector<at::Tensor>& roots, const std::vector<at::Tensor>& inputs) {
  if (inputs.empty()) {
    return for_each_node(roots, [](const Edge& edge) { edge.function->release_variables(); });
  }
  ska::flat_hash_map<const Node*, std::vector<Node*>> consumers;
  for_each_node(roots, [&](const Edge& edge) {
    for (const Edge& next : edge.function->next_edges()) {
      if (next.is_valid()) consumers[next.function.get()].push_back(edge.function.get());
    }
  });
  std::vector<const Node*> unvisited;
  unvisited.reserve(inputs.size());
  for (const at::Tensor& input : inputs) unvisited.push_back(gradient_edge(input).function.get());
  while (!unvisited.empty()) {
    const auto found = consumers.find(unvisited.back());
    unvisited.pop_back();
    if (found == consumers.end()) continue;
    for (Node* node : found->second) {
      node->release_variables();
      unvisited.push_back(node);
    }
    consumers.erase(found);
  }
}

}  // namespace mezzo::detail::compat
