#include "amp/custom_backward.h"

#include "autocast/unscaled_backward.h"
#include "torch_compat/nodes.h"

namespace mezzo::detail::amp {
namespace {

thread_local at::Tensor scale_of_recomputation;

bool takes_fp16(const torch::autograd::Node& node, size_t input) {
  const auto& metadata = node.input_metadata(input);
  return !metadata.was_default_constructed() &&
         metadata.grad_dtype().value_or(metadata.dtype().toScalarType()) == c10::kHalf;
}

compat::NodeHooks::Gradients times(compat::NodeHooks::Gradients gradients,
                                   const at::Tensor& factor) {
  for (at::Tensor& gradient : gradients) {
    if (gradient.defined()) gradient = gradient * factor.to(gradient.device());
  }
  return gradients;
}

}  // namespace

TrueScaleFunctions::TrueScaleFunctions(const compat::GraphSurvey& graph, const at::Tensor& scale) {
  if (!scale.defined()) return;
  for (const compat::NodePointer& node : graph.recomputations) {
    hooks_.before(node, [scale](const compat::NodeHooks::Gradients& gradients) {
      scale_of_recomputation = scale;
      return gradients;
    });
  }
  std::vector<compat::NodePointer> chosen;
  for (const compat::NodePointer& node : graph.custom_nodes) {
    bool has_fp16_result = false;
    for (size_t i = 0; i < node->num_inputs(); ++i) has_fp16_result |= takes_fp16(*node, i);
    if (!has_fp16_result) chosen.push_back(node);
  }
  for (const compat::NodePointer& node : chosen) {
    hooks_.before(node, [scale, own = node.get()](const compat::NodeHooks::Gradients& gradients) {
      autocast::set_true_scale_node(own);
      return times(gradients, scale.reciprocal());
    });
    hooks_.after(node, [scale](const compat::NodeHooks::Gradients& gradients) {
      autocast::set_true_scale_node(nullptr);
      return times(gradients, scale);
    });
    for (const torch::autograd::Edge& edge : node->next_edges()) {
      if (edge.is_valid() && takes_fp16(*edge.function, edge.input_nr)) narrow_later(edge);
    }
  }
}

// Autograd would cast the gradient to fp16 before any hook could scale it again.
void TrueScaleFunctions::narrow_later(const torch::autograd::Edge& edge) {
  auto& metadata = edge.function->mutable_input_metadata(edge.input_nr);
  widened_.emplace_back(edge, metadata.grad_dtype());
  metadata.set_grad_dtype(c10::kFloat);
  hooks_.before(edge.function, [input = edge.input_nr](compat::NodeHooks::Gradients gradients) {
    if (gradients[input].defined()) gradients[input] = gradients[input].to(c10::kHalf);
    return gradients;
  });
}

at::Tensor take_scale_of_recomputation() {
  return std::exchange(scale_of_recomputation, at::Tensor());
}

TrueScaleFunctions::~TrueScaleFunctions() {
  for (const auto& [edge, type] : widened_) {
    edge.function->mutable_input_metadata(edge.input_nr).set_grad_dtype(type);
  }
}

}  // namespace mezzo::detail::amp
