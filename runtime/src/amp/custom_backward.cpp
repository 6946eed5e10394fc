#include "amp/custom_backward.h"

#include "autocast/unscaled_backward.h"
#include "torch_compat/gradient_types.h"

namespace mezzo::detail::amp {
namespace {

thread_local at::Tensor scale_of_recomputation;

compat::Gradients times(compat::Gradients gradients, const at::Tensor& factor) {
  for (at::Tensor& gradient : gradients) {
    if (gradient.defined()) gradient = gradient * factor.to(gradient.device());
  }
  return gradients;
}

}  // namespace

TrueScaleFunctions::TrueScaleFunctions(const compat::GraphSurvey& graph, const at::Tensor& scale) {
  if (!scale.defined()) return;
  for (const compat::NodePointer& node : graph.recomputations) {
    hooks_.before(node, [scale](const compat::Gradients& gradients) {
      scale_of_recomputation = scale;
      return gradients;
    });
  }
  std::vector<compat::NodePointer> chosen;
  for (const compat::NodePointer& node : graph.custom_nodes) {
    if (!compat::takes_gradient_of(*node, c10::kHalf)) chosen.push_back(node);
  }
  for (const compat::NodePointer& node : chosen) {
    hooks_.before(node, [scale, own = node.get()](const compat::Gradients& gradients) {
      autocast::set_true_scale_node(own);
      return times(gradients, scale.reciprocal());
    });
    hooks_.after(node, [scale](const compat::Gradients& gradients) {
      autocast::set_true_scale_node(nullptr);
      return times(gradients, scale);
    });
    hooks_.delay_rounding(node, c10::kHalf);
  }
}

at::Tensor take_scale_of_recomputation() {
  return std::exchange(scale_of_recomputation, at::Tensor());
}

}  // namespace mezzo::detail::amp
