#include "torch_compat/subgraph.h"

#include <ATen/SequenceNumber.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "torch_compat/autograd_internals.h"
#include "torch_compat/gradient_types.h"

namespace mezzo::detail::compat {
namespace {

/// A leaf that takes the gradients that `edge` would, and has no memory.
at::Tensor leaf_like(const Edge& edge) {
  const torch::autograd::InputMetadata& input = edge.function->input_metadata(edge.input_nr);
  const c10::ScalarType type = gradient_type(*edge.function, edge.input_nr);
  const at::Tensor one = at::empty({}, at::TensorOptions(type).device(input.device()));
  return one.expand_symint(input.shape_as_dim_vector()).detach().requires_grad_();
}

class RecomputeBackward : public Node {
 public:
  using Recompute = std::function<Gradients(const Gradients&)>;

  RecomputeBackward(Boundary boundary, Recompute recompute)
      : Node(std::move(boundary)), recompute_(std::move(recompute)) {}

  std::string name() const override { return "mezzo::checkpoint"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    recompute_ = nullptr;
  }

 private:
  Gradients apply(Gradients&& seeds) override {
    std::unique_lock lock(mutex_);
    const Recompute recompute = recompute_;
    lock.unlock();
    TORCH_CHECK(recompute, torch::autograd::ERR_BACKWARD_TWICE);
    return recompute(seeds);
  }

  Recompute recompute_;
};

}  // namespace

NodeSpan::NodeSpan()
    : thread_(at::RecordFunction::currentThreadId()), first_(at::sequence_number::peek()) {}

// The upper bound leaves out AccumulateGrad nodes, which have the highest sequence number.
bool NodeSpan::contains(const Node* node) const {
  return node != nullptr && node->thread_id() == thread_ && node->sequence_nr() >= first_ &&
         node->sequence_nr() < at::sequence_number::peek();
}

GraphSurvey NodeSpan::survey(const std::vector<at::Tensor>& roots) const {
  GraphSurvey graph = survey_graph(roots);
  const auto is_older = [&](const NodePointer& node) { return !contains(node.get()); };
  for (auto* nodes : {&graph.hooked, &graph.custom_nodes, &graph.recomputations})
    nodes->erase(std::remove_if(nodes->begin(), nodes->end(), is_older), nodes->end());
  return graph;
}

std::vector<at::Tensor> leaves_at(const Boundary& boundary) {
  std::vector<at::Tensor> leaves;
  for (const Edge& edge : boundary) {
    if (const auto* leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(edge.function.get()))
      leaves.push_back(leaf->variable);
  }
  return leaves;
}

Subgraph::Subgraph(const std::vector<at::Tensor>& results, const NodeSpan& span) {
  ska::flat_hash_set<const Node*> seen;
  const auto reach = [&](Node* node) {
    if (!span.contains(node)) return false;
    if (seen.insert(node).second) nodes_.push_back(node);
    return true;
  };
  for (const at::Tensor& result : results) {
    if (result.defined()) reach(result.grad_fn().get());
  }
  for (size_t visited = 0; visited < nodes_.size();) {
    for (Edge& edge : nodes_[visited++]->next_edges()) {
      if (edge.is_valid() && !reach(edge.function.get())) exits_.push_back(&edge);
    }
  }
}

Boundary Subgraph::boundary() const {
  Boundary edges;
  std::unordered_set<Edge> seen;
  for (const Edge* exit : exits_) {
    if (seen.insert(*exit).second) edges.push_back(*exit);
  }
  return edges;
}

bool Subgraph::ends_at(const Boundary& boundary) const {
  const Boundary own = this->boundary();
  return std::is_permutation(own.begin(), own.end(), boundary.begin(), boundary.end());
}

// Asking autograd for the gradients at the real edges would run their hooks twice, and would go on
// from one edge to another that it was computed from. So the exits lead to new leaves meanwhile.
Gradients Subgraph::gradients_at(const Boundary& boundary, const std::vector<at::Tensor>& roots,
                                 const Gradients& seeds, bool creates_graph) const {
  std::vector<at::Tensor> leaves;
  std::unordered_map<Edge, Edge> detours;
  for (const Edge& edge : boundary)
    detours[edge] = gradient_edge(leaves.emplace_back(leaf_like(edge)));
  std::vector<Edge> originals;
  const auto lead_back = c10::make_scope_exit([&] {
    for (size_t i = 0; i < originals.size(); ++i) *exits_[i] = originals[i];
  });
  for (Edge* exit : exits_) *exit = detours.at(originals.emplace_back(*exit));
  return torch::autograd::grad(roots, leaves, seeds, /*retain_graph=*/creates_graph, creates_graph,
                               /*allow_unused=*/true);
}

void replace_subgraph(const std::vector<at::Tensor*>& results, Boundary boundary,
                      std::function<Gradients(const Gradients&)> recompute) {
  const NodePointer node = make_node<RecomputeBackward>(std::move(boundary), std::move(recompute));
  for (at::Tensor* result : results) {
    // Not `detach()`, whose result would keep its base and so the graph.
    *result = result->tensor_data();
    torch::autograd::set_history(*result, node);
  }
}

}  // namespace mezzo::detail::compat
