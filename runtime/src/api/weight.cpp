// The aliases of fp32 masters that mezzo::weight returns.
#include "mezzo/weights.h"

#include "api/context.h"
#include "params/master_alias.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/proxy.h"
#include "torch_compat/views.h"

namespace mezzo::detail {

at::Tensor MasterAliases::expose(const at::Tensor& parameter, bool pins) {
  Context& context = current_context();
  if (context.storage_of(parameter).has_left_master(parameter)) {
    aliases_.push_back({parameter, {}, {}, false});
    return parameter;
  }
  if (!context.masters.in_use() && !compat::is_proxy(parameter)) return parameter;
  context.masters.register_if_cloned(parameter, context.settings());
  at::Tensor alias = params::master_alias(context, parameter, pins);
  if (!alias.defined()) return parameter;
  aliases_.push_back({parameter, alias,
                      compat::same_view_of(compat::storage_as_it_is(alias), alias, c10::kFloat),
                      alias.requires_grad()});
  return alias;
}

void MasterAliases::end() {
  Context& context = current_context();
  for (const Alias& each : aliases_) {
    if (!each.alias.defined()) {
      context.storage_of(each.parameter).return_if_restored(each.parameter);
      continue;
    }
    if (compat::is_same_view(each.alias, each.exposed)) {
      context.masters.read(each.parameter);
    } else {
      context.storage_of(each.parameter)
          .rebind_master(each.parameter, each.exposed, each.alias.variable_data());
    }
    if (each.alias.requires_grad() != each.required_grad) {
      each.parameter.set_requires_grad(!each.required_grad);
    }
    if (each.alias.requires_grad()) compat::move_hooks(each.alias, each.parameter);
  }
}

}  // namespace mezzo::detail
