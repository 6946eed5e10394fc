#pragma once

#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/variable.h>

#include <vector>

namespace mezzo::detail {

/// Every place where a backward pass hands gradients to the program.
struct GraphSurvey {
  /// Parameters and inputs, each once.
  std::vector<at::Tensor> leaves;
  /// Edges to the nodes with a `register_hook` or `retain_grad`, each node once.
  std::vector<torch::autograd::Edge> hooked;
};

GraphSurvey survey_graph(const std::vector<at::Tensor>& roots);

}  // namespace mezzo::detail
