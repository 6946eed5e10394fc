#include "recompute/subgraph.h"

#include <ATen/SequenceNumber.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/autograd.h>

#include <unordered_map>

#include "autocast/dispatch.h"
#include "recompute/context.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/graph_survey.h"

namespace mezzo::detail::recompute {
namespace {

/// A leaf that takes the gradients that `edge` would, and has no memory.
at::Tensor proxy_for(const torch::autograd::Edge& edge) {
  const torch::autograd::InputMetadata& input = edge.function->input_metadata(edge.input_nr);
  const c10::ScalarType type = input.grad_dtype().value_or(input.dtype().toScalarType());
  const at::Tensor one = at::empty({}, at::TensorOptions(type).device(input.device()));
  return one.expand_symint(input.shape_as_dim_vector()).detach().requires_grad_();
}

}  // namespace

NodeSpan::NodeSpan()
    : thread_(at::RecordFunction::currentThreadId()), first_(at::sequence_number::peek()) {}

// The upper bound leaves out AccumulateGrad nodes, which have the highest sequence number.
bool NodeSpan::contains(const torch::autograd::Node* node) const {
  return node != nullptr && node->thread_id() == thread_ && node->sequence_nr() >= first_ &&
         node->sequence_nr() < at::sequence_number::peek();
}

std::vector<torch::autograd::Edge*> exits_of(const std::vector<at::Tensor>& results,
                                             const NodeSpan& span) {
  ska::flat_hash_set<const torch::autograd::Node*> seen;
  std::vector<torch::autograd::Node*> unvisited;
  const auto reach = [&](torch::autograd::Node* node) {
    if (!span.contains(node)) return false;
    if (seen.insert(node).second) unvisited.push_back(node);
    return true;
  };
  for (const at::Tensor& result : results) {
    if (result.defined()) reach(result.grad_fn().get());
  }
  std::vector<torch::autograd::Edge*> exits;
  while (!unvisited.empty()) {
    torch::autograd::Node* node = unvisited.back();
    unvisited.pop_back();
    for (torch::autograd::Edge& edge : node->next_edges()) {
      if (edge.is_valid() && !reach(edge.function.get())) exits.push_back(&edge);
    }
  }
  return exits;
}

// Asking autograd for the gradients at the real edges would run their hooks twice, and would go on
// from one edge to another that it was computed from. So the exits lead to proxy leaves meanwhile.
std::vector<at::Tensor> gradients_at(Context& context, const torch::autograd::edge_list& boundary,
                                     const std::vector<torch::autograd::Edge*>& exits,
                                     const std::vector<at::Tensor>& roots,
                                     const std::vector<at::Tensor>& seeds, bool creates_graph) {
  std::vector<at::Tensor> proxies;
  std::unordered_map<torch::autograd::Edge, torch::autograd::Edge> detours;
  for (const torch::autograd::Edge& edge : boundary) {
    detours[edge] = compat::gradient_edge(proxies.emplace_back(proxy_for(edge)));
  }
  torch::autograd::edge_list originals;
  const auto lead_back = c10::make_scope_exit([&] {
    for (size_t i = 0; i < originals.size(); ++i) *exits[i] = originals[i];
  });
  for (torch::autograd::Edge* exit : exits) {
    *exit = detours.at(originals.emplace_back(*exit));
  }
  const autocast::VisibleOps scripts(context, compat::survey_graph(roots).has_scripted_nodes);
  return torch::autograd::grad(roots, proxies, seeds, /*retain_graph=*/creates_graph, creates_graph,
                               /*allow_unused=*/true);
}

}  // namespace mezzo::detail::recompute
