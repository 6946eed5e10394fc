#include "autocast/rounded_weights.h"

#include "autocast/context.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/proxy.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

at::Tensor rounded_form_of(Context& context, const at::Tensor& tensor) {
  compat::ProxyOwner* owner = compat::owner_of(tensor);
  if (owner == nullptr || tensor.scalar_type() != c10::kFloat || tensor.is_neg()) return {};
  at::Tensor all = owner->rounded();
  return all.defined() && all.scalar_type() == context.settings().low_type() ? all : at::Tensor();
}

}  // namespace

bool has_rounded_form(Context& context, const at::Tensor& tensor) {
  return rounded_form_of(context, tensor).defined();
}

at::Tensor rounded_view_of(Context& context, const at::Tensor& tensor) {
  const at::Tensor all = rounded_form_of(context, tensor);
  if (!all.defined()) return {};
  at::Tensor view =
      compat::same_view_of(compat::storage_as_it_is(all), tensor, all.scalar_type(), all.key_set());
  // Sharded values change with the weight, and a backward pass must then throw, as in the original.
  if (compat::is_proxy(all)) compat::share_version(view, tensor);
  return view;
}

}  // namespace mezzo::detail::autocast
