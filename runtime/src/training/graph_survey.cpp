#include "training/graph_survey.h"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

namespace mezzo::detail {

GraphSurvey survey_graph(const std::vector<at::Tensor>& roots) {
  using torch::autograd::Edge;
  using torch::autograd::Node;
  GraphSurvey survey;
  ska::flat_hash_set<const Node*> seen;
  std::vector<const Node*> unvisited;
  const auto reach = [&](const Edge& edge) {
    Node* node = edge.function.get();
    if (node == nullptr || !seen.insert(node).second) return;
    if (!node->tensor_pre_hooks().empty() || !node->retains_grad_hooks().empty()) {
      survey.hooked.push_back(edge);
    }
    if (node->num_outputs() > 0) {
      unvisited.push_back(node);
    } else if (const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(node)) {
      survey.leaves.push_back(leaf->variable);
    }
  };
  // The accumulator of a root that is itself a leaf lives only as long as its edge.
  std::vector<Edge> root_edges;
  for (const at::Tensor& root : roots) {
    reach(root_edges.emplace_back(torch::autograd::impl::gradient_edge(root)));
  }
  while (!unvisited.empty()) {
    const Node* node = unvisited.back();
    unvisited.pop_back();
    for (const Edge& edge : node->next_edges()) reach(edge);
  }
  return survey;
}

}  // namespace mezzo::detail
