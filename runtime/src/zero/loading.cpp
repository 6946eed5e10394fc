#include "zero/loading.h"

#include <algorithm>

#include "distributed/collectives.h"
#include "mezzo/autocast.h"
#include "optim/fused_rule_of.h"
#include "optim/fused_rules.h"
#include "optim/parameters.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"
#include "torch_compat/views.h"
#include "zero/context.h"
#include "zero/state_sync.h"

namespace mezzo::detail::zero {
namespace {

constexpr const char* kLoading = "is in mezzo::load";

struct LoadTarget {
  at::Tensor tensor;
  c10::Device device;
  /// For a sharded parameter: its usual proxy, and a proxy for its fp32 values.
  at::Tensor own_data = {};
  at::Tensor precise = {};
};

void take_loaded(Context& context, const LoadTarget& target) {
  const at::Tensor loaded = target.tensor.variable_data();
  if (!target.own_data.defined()) {
    // The file names the GPU of the rank that wrote it.
    const bool stays_put =
        !target.device.is_cpu() || context.params.find_distributed(target.tensor);
    if (stays_put && loaded.device() != target.device)
      target.tensor.set_data(loaded.to(target.device));
  } else if (loaded.sizes() == target.precise.sizes()) {
    if (!compat::is_same_view(loaded, target.precise)) target.precise.copy_(loaded);
    target.tensor.set_data(target.own_data);
  }
}

}  // namespace

void bring_state_home(Context& context, const torch::optim::Optimizer& optimizer) {
  if (!context.job.is_distributed()) return;
  optim::with_fused_rule(optimizer, [&](auto rule) {
    using Rule = decltype(rule);
    for (const auto& group : optimizer.param_groups()) {
      const auto* options = dynamic_cast<const typename Rule::Options*>(&group.options());
      for (const at::Tensor& parameter : group.params()) {
        const auto slot = optimizer.state().find(compat::identity_of(parameter));
        if (options == nullptr || slot == optimizer.state().end()) continue;
        const auto* state = dynamic_cast<const typename Rule::State*>(slot->second.get());
        const optim::StateTensors tensors =
            state ? Rule::tensors(*options, *state) : optim::StateTensors();
        for (const at::Tensor* each : {tensors.momentum, tensors.variance, tensors.max_variance}) {
          if (each != nullptr && each->defined() && !compat::is_proxy(parameter))
            each->set_data(each->to(parameter.device()));
        }
      }
    }
    return true;
  });
}

void load_on_all_ranks(Context& context, const std::vector<at::Tensor>& tensors,
                       c10::function_ref<void()> read) {
  const auto is_registered = [&](const at::Tensor& each) {
    return context.params.find_distributed(each) != nullptr;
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
      const at::Tensor proxy = context.storage_of(tensor).proxy_for_loading(tensor);
      if (!proxy.defined()) continue;
      target.own_data = tensor.variable_data();
      target.precise = proxy.variable_data();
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
