#include "region/widening.h"

#include <torch/csrc/autograd/custom_function.h>

#include "support/plain_ops.h"
#include "support/views.h"
#include "weights/masters.h"

namespace mezzo::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Undefined unless `low` is a parameter with a master, or a view of one.
at::Tensor master_values_of(const at::Tensor& low) {
  if (!masters().in_use()) return {};
  const at::Tensor parameter = base_of(low), master = masters().read(parameter);
  if (!master.defined()) return {};
  const PlainOps plain;
  const int64_t offset =
      master.storage_offset() + low.storage_offset() - parameter.storage_offset();
  return master.as_strided(low.sizes(), low.strides(), offset).clone();
}

struct WidenedWeight : torch::autograd::Function<WidenedWeight> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& weight) {
    context->set_materialize_grads(false);
    const at::Tensor master = master_values_of(weight);
    return master.defined() ? master : weight.to(c10::kFloat);
  }

  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    return gradients;
  }
};

}  // namespace

at::Tensor to_fp32(const at::Tensor& low) {
  if (c10::GradMode::is_enabled() && low.requires_grad()) {
    const bool may_have_master = masters().in_use() && is_weight(low);
    return low.is_leaf() || may_have_master ? WidenedWeight::apply(low) : low.to(c10::kFloat);
  }
  const at::Tensor master = master_values_of(low);
  return master.defined() ? master : low.to(c10::kFloat);
}

}  // namespace mezzo::detail
