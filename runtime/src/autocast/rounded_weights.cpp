#include "autocast/rounded_weights.h"

#include "autocast/context.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/proxy.h"

namespace mezzo::detail::autocast {

bool has_rounded_form(Context& context, const at::Tensor& tensor) {
  compat::ProxyOwner* owner = compat::owner_of(tensor);
  if (owner == nullptr || tensor.scalar_type() != c10::kFloat || tensor.is_neg()) return false;
  const at::Tensor all = owner->rounded();
  return all.defined() && all.scalar_type() == context.settings().low_type();
}

at::Tensor rounded_view_of(Context& context, const at::Tensor& tensor) {
  if (!has_rounded_form(context, tensor)) return {};
  at::Tensor view = compat::rounded_view_of(tensor);
  // Sharded values change with the weight, and a backward pass must then throw, as in the original.
  if (compat::is_proxy(view)) compat::share_version(view, tensor);
  return view;
}

}  // namespace mezzo::detail::autocast
