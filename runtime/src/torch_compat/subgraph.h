// The part of the autograd graph that one call made.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "torch_compat/graph_survey.h"
#include "torch_compat/nodes.h"

namespace mezzo::detail::compat {

/// Tells the nodes that this thread has made since its construction from all others.
class NodeSpan {
 public:
  NodeSpan();
  bool contains(const Node* node) const;
  bool made(const at::Tensor& result) const {
    return result.defined() && contains(result.grad_fn().get());
  }
  /// Like survey_graph(), without the nodes that are older.
  GraphSurvey survey(const std::vector<at::Tensor>& roots) const;

 private:
  uint64_t thread_;
  uint64_t first_;
};

/// The edges by which a subgraph leads to older nodes, each once.
using Boundary = std::vector<Edge>;

/// The parameters and inputs to which a boundary leads directly.
std::vector<at::Tensor> leaves_at(const Boundary& boundary);

/// The nodes of a span that lie behind some results, which must outlive it.
class Subgraph {
 public:
  Subgraph(const std::vector<at::Tensor>& results, const NodeSpan& span);

  const std::vector<Node*>& nodes() const { return nodes_; }
  Boundary boundary() const;
  /// Whether it has this boundary, in any order.
  bool ends_at(const Boundary& boundary) const;

  /// The gradient at each edge, from a backward pass that stops there. It must end at `boundary`.
  Gradients gradients_at(const Boundary& boundary, const std::vector<at::Tensor>& roots,
                         const Gradients& seeds, bool creates_graph) const;

 private:
  std::vector<Node*> nodes_;
  /// Equal edges of several nodes are all listed.
  std::vector<Edge*> exits_;
};

/// Gives `results` one node in place of the subgraph that made them. `recompute` gets a gradient
/// for each result, returns one for each edge of `boundary`, and is freed with the graph.
void replace_subgraph(const std::vector<at::Tensor*>& results, Boundary boundary,
                      std::function<Gradients(const Gradients&)> recompute);

}  // namespace mezzo::detail::compat
