#include "training/fused_update.h"

#include <map>
#include <typeinfo>

#include "optim/adagrad_state.h"
#include "optim/fused_rules.h"
#include "optim/uncorrected_adam.h"
#include "support/backends.h"
#include "training/provisional_step_count.h"
#include "training/rounds.h"
#include "weights/masters.h"

namespace mezzo::detail {
namespace {

/// Whether element i of one is in the same place as element i of the other.
bool lines_up_with(const at::Tensor& tensor, const at::Tensor& parameter) {
  if (!is_flat_fp32(tensor, parameter.device()) || tensor.sizes() != parameter.sizes()) {
    return false;
  }
  for (int64_t dimension = 0; dimension < tensor.dim(); ++dimension) {
    if (tensor.size(dimension) > 1 && tensor.stride(dimension) != parameter.stride(dimension)) {
      return false;
    }
  }
  return true;
}

/// The fp32 values that a step updates.
at::Tensor weights_of(const at::Tensor& parameter) {
  if (!is_16_bit(parameter.scalar_type())) return parameter;
  const at::Tensor master = masters().find(parameter);
  return master.defined() ? master : parameter;
}

enum class Readiness { ready, needs_new_state, unsuitable };

template <class Rule>
Readiness readiness_of(torch::optim::Optimizer& optimizer, c10::Device device) {
  Readiness readiness = Readiness::ready;
  for (const auto& group : optimizer.param_groups()) {
    const auto* options = dynamic_cast<const typename Rule::Options*>(&group.options());
    if (options == nullptr) return Readiness::unsuitable;
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      if (!is_flat_fp32(weights_of(parameter), device) ||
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
      const StateTensors tensors = Rule::tensors(*options, *state);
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
kernels::UpdateItem prepare_item(torch::optim::Optimizer& optimizer,
                                 const typename Rule::Options& options, const at::Tensor& parameter,
                                 const std::shared_ptr<StepOutcome>& pending) {
  kernels::UpdateItem item;
  const at::Tensor weights = weights_of(parameter);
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
    item.step = count_step<State>(slot, pending);
  } else {
    item.step = is_new ? 1 : 2;
  }
  const StateTensors tensors = Rule::tensors(options, static_cast<const State&>(*slot));
  item.momentum = floats_or_null(tensors.momentum);
  item.variance = floats_or_null(tensors.variance);
  item.max_variance = floats_or_null(tensors.max_variance);
  return item;
}

template <class Rule>
bool try_update(torch::optim::Optimizer& optimizer, c10::Device device, kernels::UpdateGate gate,
                std::shared_ptr<StepOutcome> pending) {
  const Readiness readiness = readiness_of<Rule>(optimizer, device);
  if (readiness == Readiness::unsuitable) return false;
  // A skipped step must not leave new state behind.
  if (readiness == Readiness::needs_new_state || pending->has_arrived()) {
    if (pending->skipped()) return true;
    pending = nullptr;
  }
  const Kernels kernels(device);
  for (const auto& group : optimizer.param_groups()) {
    const auto& options = static_cast<const typename Rule::Options&>(group.options());
    std::map<c10::ScalarType, UpdateItems> items_by_type;
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      items_by_type[parameter.scalar_type()].push_back(
          prepare_item<Rule>(optimizer, options, parameter, pending));
    }
    for (const auto& [type, items] : items_by_type) {
      kernels::UpdateTypes types;
      if (is_16_bit(type)) types.rounded = kernel_type(type);
      launch_in_rounds(items, &kernels::UpdateItem::weight, [&](const auto& round) {
        Rule::launch(kernels, round, types, options, gate);
      });
    }
  }
  return true;
}

template <bool CorrectsBias>
using L2AdamRule = AdamRule<torch::optim::AdamOptions, torch::optim::AdamParamState, CorrectsBias>;
template <bool CorrectsBias>
using AdamWRule = AdamRule<torch::optim::AdamWOptions, torch::optim::AdamWParamState, CorrectsBias>;

}  // namespace

bool try_fused_update(torch::optim::Optimizer& optimizer, c10::Device device,
                      kernels::UpdateGate gate, const std::shared_ptr<StepOutcome>& outcome) {
  const auto update_by = [&](auto rule) {
    return try_update<decltype(rule)>(optimizer, device, gate, outcome);
  };
  const std::type_info& type = typeid(optimizer);
  if (type == typeid(torch::optim::Adam)) return update_by(L2AdamRule<true>());
  if (type == typeid(torch::optim::AdamW)) return update_by(AdamWRule<true>());
  if (type == typeid(UncorrectedAdam)) return update_by(L2AdamRule<false>());
  if (type == typeid(UncorrectedAdamW)) return update_by(AdamWRule<false>());
  if (type == typeid(torch::optim::SGD)) return update_by(SgdRule());
  if (type == typeid(mezzo::optim::Lion)) return update_by(LionRule());
  if (type == typeid(mezzo::optim::Lamb)) return update_by(LambRule());
  if (type != typeid(torch::optim::Adagrad)) return false;
  if (masters().in_use()) widen_adagrad_state(optimizer);
  return update_by(AdagradRule());
}

}  // namespace mezzo::detail
