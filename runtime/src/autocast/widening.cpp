#include "autocast/widening.h"

#include <torch/csrc/autograd/custom_function.h>

#include "autocast/context.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// The master's values for `low`. Undefined unless `low` is a parameter with a master, or its view.
at::Tensor master_values_of(Context& context, const at::Tensor& low) {
  if (!compat::is_proxy(low) && !context.masters.in_use()) return {};
  const at::Tensor parameter = compat::base_of(low);
  const compat::PlainOps plain;
  const compat::ThreadKeys keys = compat::thread_keys();
  // The calling op has turned the interception of proxies off, and reading the master needs it.
  const compat::ForceKeys intercepted(keys.included_, keys.excluded_.remove(compat::kProxyKey));
  const at::Tensor master =
      compat::with_own_memory(context.storage_of(parameter).read_master(parameter));
  if (!master.defined() || master.scalar_type() != c10::kFloat ||
      !compat::has_same_layout(master, parameter))
    return {};
  const int64_t offset =
      master.storage_offset() + low.storage_offset() - parameter.storage_offset();
  return master.as_strided(low.sizes(), low.strides(), offset).clone();
}

struct WidenedWeight : torch::autograd::Function<WidenedWeight> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& weight,
                            const at::Tensor* master) {
    context->set_materialize_grads(false);
    return master->defined() ? *master : weight.to(c10::kFloat);
  }

  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    return {gradients[0], {}};
  }
};

}  // namespace

at::Tensor to_fp32(Context& context, const at::Tensor& low) {
  const at::Tensor master = master_values_of(context, low);
  const bool is_trained = c10::GradMode::is_enabled() && low.requires_grad();
  if (is_trained && (low.is_leaf() || master.defined())) return WidenedWeight::apply(low, &master);
  return master.defined() ? master : low.to(c10::kFloat);
}

}  // namespace mezzo::detail::autocast
