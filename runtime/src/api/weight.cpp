// mezzo::weight.
#include "mezzo/weights.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include "api/context.h"
#include "mezzo/weights.h"
#include "params/master_alias.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/views.h"
#include "zero/param_registry.h"
#include "zero/param_state.h"

namespace mezzo::detail {
namespace {

namespace impl = torch::autograd::impl;

void move_hooks(const at::Tensor& alias, const at::Tensor& parameter) {
  const auto hooks = impl::get_autograd_meta(alias)->cpp_hooks_list_;
  if (!hooks) return;
  for (const auto& hook : *hooks) {
    if (!hook) continue;
    parameter.register_hook(
        [hook](const at::Tensor& gradient) { return at::Tensor(hook(gradient)); });
  }
}

void rebind_sharded(const at::Tensor& parameter, const at::Tensor& master,
                    const at::Tensor& values) {
  const compat::PlainOps plain;
  // Beside the window and the loan, a backup may share the master, and must keep its values.
  if (values.sizes() == master.sizes() && master.storage().use_count() == 2) {
    master.copy_(values);
  } else {
    parameter.set_data(values);
  }
}

/// Null unless `set_data` or `to` has taken a 16-bit parameter away from its shards.
std::shared_ptr<zero::ParamState> rebound_state(Context& context, const at::Tensor& parameter) {
  std::shared_ptr<zero::ParamState> state = context.param_registry.find(parameter);
  return state && state->master && state->is_rebound(parameter) ? state : nullptr;
}

/// A parameter that was given such a backup goes back to its 16-bit shards.
void return_if_restored(Context& context, const at::Tensor& parameter) {
  const std::shared_ptr<zero::ParamState> state = rebound_state(context, parameter);
  if (!state || !parameter.has_storage() ||
      parameter.storage().unsafeGetStorageImpl() != state->master->unsharded().identity() ||
      parameter.numel() != state->shard->partition.size()) {
    return;
  }
  const compat::PlainOps plain;
  parameter.set_data(state->block->unsharded().proxy(parameter, state->shard->offset));
}

}  // namespace

at::Tensor MasterAliases::expose(const at::Tensor& parameter, bool pins) {
  Context& context = current_context();
  if (rebound_state(context, parameter)) {
    aliases_.push_back({parameter, {}, {}, false});
    return parameter;
  }
  if (!context.masters.in_use() && !compat::is_proxy(parameter)) return parameter;
  context.masters.register_if_cloned(parameter, context.settings());
  at::Tensor alias = params::master_alias(context, parameter, pins);
  if (!alias.defined()) return parameter;
  aliases_.push_back({parameter, alias, compat::same_view_of(alias.storage(), alias, c10::kFloat),
                      alias.requires_grad()});
  return alias;
}

void MasterAliases::end() {
  Context& context = current_context();
  for (const Alias& each : aliases_) {
    if (!each.alias.defined()) {
      return_if_restored(context, each.parameter);
      continue;
    }
    if (compat::is_same_view(each.alias, each.exposed)) {
      context.masters.read(each.parameter);
    } else if (zero::is_sharded(context, each.parameter)) {
      rebind_sharded(each.parameter, each.exposed, each.alias.variable_data());
    } else {
      context.masters.rebind(each.parameter, each.alias.variable_data());
    }
    if (each.alias.requires_grad() != each.required_grad) {
      each.parameter.set_requires_grad(!each.required_grad);
    }
    if (each.alias.requires_grad()) move_hooks(each.alias, each.parameter);
  }
}

}  // namespace mezzo::detail
