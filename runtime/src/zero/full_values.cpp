#include "zero/full_values.h"

#include <algorithm>

#include "distributed/collectives.h"
#include "mezzo/autocast.h"
#include "optim/fused_rule_of.h"
#include "optim/fused_rules.h"
#include "optim/parameters.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/views.h"
#include "zero/context.h"
#include "zero/layout.h"
#include "zero/param_registry.h"
#include "zero/param_state.h"
#include "zero/sharded_state.h"
#include "zero/state_sync.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {
namespace {

constexpr const char* kLoading = "is in mezzo::load";

struct LoadTarget {
  at::Tensor tensor;
  c10::Device device;
  /// Of a sharded parameter: its usual data, and its fp32 values.
  at::Tensor own_data = {};
  at::Tensor precise = {};
};

void take_loaded(Context& context, const LoadTarget& target) {
  const at::Tensor loaded = target.tensor.variable_data();
  if (!target.own_data.defined()) {
    // The file names the GPU of the rank that wrote it.
    const bool stays_put = !target.device.is_cpu() || context.param_registry.find(target.tensor);
    if (stays_put && loaded.device() != target.device)
      target.tensor.set_data(loaded.to(target.device));
  } else if (loaded.sizes() == target.precise.sizes()) {
    if (!compat::is_same_view(loaded, target.precise)) target.precise.copy_(loaded);
    target.tensor.set_data(target.own_data);
  }
}

}  // namespace

at::Tensor sharded_masters_of(Context& context, const at::Tensor& tensor) {
  const std::shared_ptr<ParamState> state = context.param_registry.find(tensor);
  if (!state || !state->is_sharded()) return {};
  if (!state->is_rebound(tensor)) return state->precise_values(tensor);
  // As after `model->to(torch::kCPU)`, which takes only the rounded values along.
  if (!state->master || !can_be_flattened(tensor) ||
      tensor.numel() != state->shard->partition.size()) {
    return {};
  }
  return with_writes(compat::with_own_memory(state->precise_values(tensor)).to(tensor.device()),
                     tensor.detach(), state->shard->held.scalar_type());
}

at::Tensor full_copy_of(Context& context, const at::Tensor& tensor, bool on_host) {
  const at::Tensor masters = sharded_masters_of(context, tensor);
  if (!masters.defined() && !compat::is_proxy(tensor)) return {};
  const at::Tensor full = compat::with_own_memory(masters.defined() ? masters : tensor);
  return full.to(on_host ? c10::kCPU : full.device(), upcast(full.scalar_type()));
}

void bring_state_home(Context& context, const torch::optim::Optimizer& optimizer) {
  if (!context.job.is_distributed()) return;
  optim::with_fused_rule(optimizer, [&](auto rule) {
    using Rule = decltype(rule);
    for (const auto& group : optimizer.param_groups()) {
      const auto* options = dynamic_cast<const typename Rule::Options*>(&group.options());
      for (const at::Tensor& parameter : group.params()) {
        const auto slot = optimizer.state().find(parameter.unsafeGetTensorImpl());
        if (options == nullptr || slot == optimizer.state().end() || is_sharded(context, parameter))
          continue;
        const auto* state = dynamic_cast<const typename Rule::State*>(slot->second.get());
        const optim::StateTensors tensors =
            state ? Rule::tensors(*options, *state) : optim::StateTensors();
        for (const at::Tensor* each : {tensors.momentum, tensors.variance, tensors.max_variance}) {
          if (each != nullptr && each->defined()) each->set_data(each->to(parameter.device()));
        }
      }
    }
    return true;
  });
}

at::Tensor held_like(Context& context, const at::Tensor& parameter, at::Tensor values) {
  const std::shared_ptr<ParamState> state = context.param_registry.find_sharded(parameter);
  if (state && !compat::is_proxy(values))
    ShardedState::shard_of(context, values, parameter, *state);
  return values;
}

void load_on_all_ranks(Context& context, const std::vector<at::Tensor>& tensors,
                       c10::function_ref<void()> read) {
  const auto is_registered = [&](const at::Tensor& each) {
    return context.param_registry.find(each) != nullptr;
  };
  const bool is_joint = std::any_of(tensors.begin(), tensors.end(), is_registered);
  if (!is_joint && !context.job.is_distributed()) return read();
  // This also waits for a rank that is still writing the file.
  if (is_joint) sync_state(context, kLoading);
  std::vector<LoadTarget> targets;
  {
    const compat::PlainOps plain;
    for (const at::Tensor& tensor : optim::distinct(tensors)) {
      LoadTarget& target = targets.emplace_back(LoadTarget{tensor, tensor.device()});
      const std::shared_ptr<ParamState> state = context.param_registry.find_sharded(tensor);
      if (!state) continue;
      target.own_data = tensor.variable_data();
      target.precise = state->precise_values(tensor).variable_data();
      tensor.set_data(target.precise);
    }
  }
  try {
    is_joint ? distributed::succeed_or_fail_together(context, kLoading, read) : read();
  } catch (...) {
    for (const LoadTarget& target : targets) {
      if (target.own_data.defined()) target.tensor.set_data(target.own_data);
    }
    throw;
  }
  const compat::PlainOps plain;
  for (const LoadTarget& target : targets) take_loaded(context, target);
}

}  // namespace mezzo::detail::zero
