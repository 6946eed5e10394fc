// The part of the autograd graph that one call made.
#pragma once

#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/function.h>

#include <cstdint>
#include <vector>

namespace mezzo::detail::recompute {

class Context;

/// Tells the nodes that this thread has made since its construction from all others.
class NodeSpan {
 public:
  NodeSpan();
  bool contains(const torch::autograd::Node* node) const;

 private:
  uint64_t thread_;
  uint64_t first_;
};

/// Returns the edges that leave the span on the way from `results`. Equal edges of several nodes
/// are all listed.
std::vector<torch::autograd::Edge*> exits_of(const std::vector<at::Tensor>& results,
                                             const NodeSpan& span);

/// The gradient at each of `boundary`, from a backward pass that stops there. Every exit must equal
/// one of them. `roots` are made in the span.
std::vector<at::Tensor> gradients_at(Context& context, const torch::autograd::edge_list& boundary,
                                     const std::vector<torch::autograd::Edge*>& exits,
                                     const std::vector<at::Tensor>& roots,
                                     const std::vector<at::Tensor>& seeds, bool creates_graph);

}  // namespace mezzo::detail::recompute
