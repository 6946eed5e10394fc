#pragma once

#include <unordered_set>
#include <vector>

#include "torch_compat/nodes.h"

namespace mezzo::detail::compat {

/// Every place where a backward pass hands gradients to the program.
struct GraphSurvey {
  /// Parameters and inputs, each once.
  std::vector<at::Tensor> leaves;
  /// The nodes with a `register_hook` or `retain_grad`.
  std::vector<NodePointer> hooked;
  /// The nodes of the program's own autograd functions.
  std::vector<NodePointer> custom_nodes;
  /// The nodes of mezzo::checkpoint, whose recomputed graphs may have more such places.
  std::vector<NodePointer> recomputations;
  /// Whether TorchScript differentiated part of the graph itself.
  bool has_scripted_nodes = false;
  /// A hash of the kinds of its nodes, in order.
  size_t form = 0;

  /// Whether a pass over it calls code of the program's own, which may do anything.
  bool runs_program() const {
    return !hooked.empty() || !custom_nodes.empty() || has_scripted_nodes;
  }
};

GraphSurvey survey_graph(const std::vector<at::Tensor>& roots);

/// Whether a backward pass from `roots` has any gradient of `type`.
bool passes_through(const std::vector<at::Tensor>& roots, c10::ScalarType type);

std::unordered_set<const Node*> nodes_behind(const std::vector<at::Tensor>& roots);
std::vector<NodePointer> accumulators_behind(const std::vector<at::Tensor>& roots);

/// The leaves, in the order in which a backward pass is likely to finish their gradients.
std::vector<at::Tensor> leaves_by_arrival(const std::vector<at::Tensor>& roots);

/// Frees what a backward pass that does not retain the graph frees: the saved tensors of the nodes
/// between `roots` and `inputs`, or of all nodes if there are no inputs.
void release_graph(const std::vector<at::Tensor>& roots, const std::vector<at::Tensor>& inputs);

}  // namespace mezzo::detail::compat
