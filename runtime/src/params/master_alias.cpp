#include "params/master_alias.h"

#include "params/context.h"
#include "torch_compat/autograd_internals.h"

namespace mezzo::detail::params {

at::Tensor master_alias(Context& context, const at::Tensor& parameter, bool pins) {
  at::Tensor alias = context.storage_of(parameter).expose_master(parameter, pins);
  if (!alias.defined() || parameter.is_inference()) return alias;
  compat::share_gradient(alias, parameter);
  return alias;
}

}  // namespace mezzo::detail::params
