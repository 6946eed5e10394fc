#include "amp/fused_update.h"

#include <map>

#include "amp/context.h"
#include "amp/disjoint_launches.h"
#include "env/backends.h"
#include "optim/adagrad_state.h"
#include "optim/fused_rule_of.h"
#include "optim/fused_rules.h"
#include "optim/provisional_step_count.h"
#include "torch_compat/views.h"

namespace mezzo::detail::amp {
namespace {

bool lines_up_with(const at::Tensor& tensor, const at::Tensor& parameter) {
  return env::is_flat_fp32(tensor, parameter.device()) &&
         compat::has_same_layout(tensor, parameter);
}

/// The fp32 values that a step updates.
at::Tensor weights_of(Context& context, const at::Tensor& parameter) {
  if (!env::is_16_bit(parameter.scalar_type())) return parameter;
  const at::Tensor master = context.masters.find(parameter);
  return master.defined() ? master : parameter;
}

enum class Readiness { ready, needs_new_state, unsuitable };

template <class Rule>
Readiness readiness_of(Context& context, torch::optim::Optimizer& optimizer, c10::Device device) {
  Readiness readiness = Readiness::ready;
  for (const auto& group : optimizer.param_groups()) {
    const auto* options = dynamic_cast<const typename Rule::Options*>(&group.options());
    if (options == nullptr) return Readiness::unsuitable;
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      if (!env::is_flat_fp32(weights_of(context, parameter), device) ||
          !lines_up_with(parameter.grad(), parameter)) {
        return Readiness::unsuitable;
      }
      if (!Rule::has_state(*options)) continue;
      const auto slot = optimizer.state().find(parameter.unsafeGetTensorImpl());
      if (slot == optimizer.state().end()) {
        readiness = Readiness::needs_new_state;
        continue;
      }
      const auto* state = dynamic_cast<const typename Rule::State*>(slot->second.get());
      if (state == nullptr) return Readiness::unsuitable;
      const optim::StateTensors tensors = Rule::tensors(*options, *state);
      for (const at::Tensor* tensor : {tensors.momentum, tensors.variance, tensors.max_variance}) {
        if (tensor != nullptr && !lines_up_with(*tensor, parameter)) return Readiness::unsuitable;
      }
    }
  }
  return readiness;
}

float* floats_or_null(const at::Tensor* tensor) {
  return tensor != nullptr ? tensor->data_ptr<float>() : nullptr;
}

template <class Rule>
kernels::UpdateItem prepare_item(Context& context, torch::optim::Optimizer& optimizer,
                                 const typename Rule::Options& options, const at::Tensor& parameter,
                                 const std::shared_ptr<optim::StepOutcome>& pending) {
  kernels::UpdateItem item;
  const at::Tensor weights = weights_of(context, parameter);
  item.weight = weights.data_ptr<float>();
  if (!weights.is_same(parameter)) item.rounded = parameter.data_ptr();
  item.gradient = parameter.grad().const_data_ptr();
  item.count = parameter.numel();
  // Autograd must notice a backward through changed weights exactly when it does in the original.
  if (Rule::kBumpsVersion) parameter.unsafeGetTensorImpl()->bump_version();
  if (!Rule::has_state(options)) return item;

  using State = typename Rule::State;
  auto& slot = optimizer.state()[parameter.unsafeGetTensorImpl()];
  const bool is_new = slot == nullptr;
  if (is_new) slot = Rule::new_state(options, weights);
  if constexpr (Rule::kCountsSteps) {
    item.step = optim::count_step<State>(slot, pending);
  } else {
    item.step = is_new ? 1 : 2;
  }
  const optim::StateTensors tensors = Rule::tensors(options, static_cast<const State&>(*slot));
  item.momentum = floats_or_null(tensors.momentum);
  item.variance = floats_or_null(tensors.variance);
  item.max_variance = floats_or_null(tensors.max_variance);
  return item;
}

template <class Rule>
bool try_update(Context& context, torch::optim::Optimizer& optimizer, c10::Device device,
                kernels::UpdateGate gate, std::shared_ptr<optim::StepOutcome> pending) {
  const Readiness readiness = readiness_of<Rule>(context, optimizer, device);
  if (readiness == Readiness::unsuitable) return false;
  // A skipped step must not leave new state behind.
  if (readiness == Readiness::needs_new_state || pending->has_arrived()) {
    if (pending->skipped()) return true;
    pending = nullptr;
  }
  const env::Kernels kernels(device);
  for (const auto& group : optimizer.param_groups()) {
    const auto& options = static_cast<const typename Rule::Options&>(group.options());
    std::map<c10::ScalarType, optim::UpdateItems> items_by_type;
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      items_by_type[parameter.scalar_type()].push_back(
          prepare_item<Rule>(context, optimizer, options, parameter, pending));
    }
    for (const auto& [type, items] : items_by_type) {
      kernels::UpdateTypes types;
      if (env::is_16_bit(type)) types.rounded = env::kernel_type(type);
      launch_disjoint(items, &kernels::UpdateItem::weight, [&](const auto& launch_items) {
        Rule::launch(kernels, launch_items, types, options, gate);
      });
    }
  }
  return true;
}

}  // namespace

bool try_fused_update(Context& context, torch::optim::Optimizer& optimizer, c10::Device device,
                      kernels::UpdateGate gate,
                      const std::shared_ptr<optim::StepOutcome>& outcome) {
  if (context.masters.in_use()) optim::widen_adagrad_state(optimizer);
  return optim::with_fused_rule(optimizer, [&](auto rule) {
    return try_update<decltype(rule)>(context, optimizer, device, gate, outcome);
  });
}

}  // namespace mezzo::detail::amp
