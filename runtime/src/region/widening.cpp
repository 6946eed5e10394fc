#include "region/widening.h"

#include <torch/csrc/autograd/custom_function.h>

namespace mezzo::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct WidenedWeight : torch::autograd::Function<WidenedWeight> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& weight) {
    context->set_materialize_grads(false);
    return weight.to(c10::kFloat);
  }

  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    return gradients;
  }
};

}  // namespace

at::Tensor to_fp32(const at::Tensor& low) {
  const bool is_trained = c10::GradMode::is_enabled() && low.requires_grad() && low.is_leaf();
  return is_trained ? WidenedWeight::apply(low) : low.to(c10::kFloat);
}

}  // namespace mezzo::detail
