#include "training/fused_update.h"

#include <ATen/ops/zeros_like.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <algorithm>
#include <typeinfo>

#include "support/backends.h"
#include "support/settings.h"
#include "training/provisional_step_count.h"
#include "training/rounds.h"
#include "weights/masters.h"

namespace mezzo::detail {
namespace {

namespace optim = torch::optim;
using StateSlot = std::unique_ptr<optim::OptimizerParamState>;
using StateTensors = c10::SmallVector<at::Tensor, 3>;

template <class OptionsType, class StateType>
struct AdamRule {
  using Options = OptionsType;
  using State = StateType;
  static constexpr bool kBumpsVersion = true;

  static bool has_state(const Options& /*options*/) { return true; }

  static StateTensors tensors(const Options& options, const State& state) {
    StateTensors tensors{state.exp_avg(), state.exp_avg_sq()};
    if (options.amsgrad()) tensors.push_back(state.max_exp_avg_sq());
    return tensors;
  }

  static StateSlot create_state(const Options& options, const at::Tensor& parameter) {
    auto state = std::make_unique<State>();
    state->exp_avg(at::zeros_like(parameter)).exp_avg_sq(at::zeros_like(parameter));
    if (options.amsgrad()) state->max_exp_avg_sq(at::zeros_like(parameter));
    return state;
  }

  static int64_t step_number(StateSlot& slot, bool /*is_new*/,
                             const std::shared_ptr<StepOutcome>& pending) {
    return count_step<State>(slot, pending);
  }

  static void launch(const Kernels& kernels, const std::vector<kernels::UpdateItem>& items,
                     kernels::UpdateTypes types, const Options& options, kernels::UpdateGate gate) {
    const auto [beta1, beta2] = options.betas();
    kernels->adam(items, types,
                  {options.lr(), beta1, beta2, options.eps(), options.weight_decay(),
                   /*decoupled_decay=*/std::is_same_v<Options, optim::AdamWOptions>},
                  gate);
  }
};

struct SgdRule {
  using Options = optim::SGDOptions;
  using State = optim::SGDParamState;
  // LibTorch's SGD writes through `.data()`.
  static constexpr bool kBumpsVersion = false;

  static bool has_state(const Options& options) { return options.momentum() != 0; }

  static StateTensors tensors(const Options& /*options*/, const State& state) {
    return {state.momentum_buffer()};
  }

  static StateSlot create_state(const Options& /*options*/, const at::Tensor& parameter) {
    auto state = std::make_unique<State>();
    state->momentum_buffer(at::zeros_like(parameter));
    return state;
  }

  static int64_t step_number(StateSlot& /*slot*/, bool is_new,
                             const std::shared_ptr<StepOutcome>& /*pending*/) {
    return is_new ? 1 : 2;
  }

  static void launch(const Kernels& kernels, const std::vector<kernels::UpdateItem>& items,
                     kernels::UpdateTypes types, const Options& options, kernels::UpdateGate gate) {
    kernels->sgd(items, types,
                 {options.lr(), options.momentum(), options.dampening(), options.weight_decay(),
                  options.nesterov()},
                 gate);
  }
};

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
  if (parameter.scalar_type() != settings().low_type()) return parameter;
  const at::Tensor master = masters().find(parameter);
  return master.defined() ? master : parameter;
}

enum class Readiness { ready, needs_new_state, unsuitable };

template <class Rule>
Readiness readiness_of(optim::Optimizer& optimizer, c10::Device device) {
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
      for (const at::Tensor& tensor : Rule::tensors(*options, *state)) {
        if (!lines_up_with(tensor, parameter)) return Readiness::unsuitable;
      }
    }
  }
  return readiness;
}

template <class Rule>
kernels::UpdateItem prepare_item(optim::Optimizer& optimizer, const typename Rule::Options& options,
                                 const at::Tensor& parameter,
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

  StateSlot& slot = optimizer.state()[parameter.unsafeGetTensorImpl()];
  const bool is_new = slot == nullptr;
  if (is_new) slot = Rule::create_state(options, weights);
  item.step = Rule::step_number(slot, is_new, pending);
  const StateTensors state = Rule::tensors(options, static_cast<typename Rule::State&>(*slot));
  item.momentum = state[0].data_ptr<float>();
  if (state.size() > 1) item.variance = state[1].data_ptr<float>();
  if (state.size() > 2) item.max_variance = state[2].data_ptr<float>();
  return item;
}

template <class Rule>
bool try_update(optim::Optimizer& optimizer, c10::Device device, kernels::UpdateGate gate,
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
    std::vector<kernels::UpdateItem> items;
    items.reserve(group.params().size());
    for (const at::Tensor& parameter : group.params()) {
      if (parameter.grad().defined()) {
        items.push_back(prepare_item<Rule>(optimizer, options, parameter, pending));
      }
    }
    kernels::UpdateTypes types;
    if (std::any_of(items.begin(), items.end(), [](const auto& item) { return item.rounded; })) {
      types.rounded = kernel_type(settings().low_type());
    }
    launch_in_rounds(items, &kernels::UpdateItem::weight, [&](const auto& round) {
      Rule::launch(kernels, round, types, options, gate);
    });
  }
  return true;
}

}  // namespace

bool try_fused_update(optim::Optimizer& optimizer, c10::Device device, kernels::UpdateGate gate,
                      const std::shared_ptr<StepOutcome>& outcome) {
  const std::type_info& type = typeid(optimizer);
  if (type == typeid(optim::Adam)) {
    return try_update<AdamRule<optim::AdamOptions, optim::AdamParamState>>(optimizer, device, gate,
                                                                           outcome);
  }
  if (type == typeid(optim::AdamW)) {
    return try_update<AdamRule<optim::AdamWOptions, optim::AdamWParamState>>(optimizer, device,
                                                                             gate, outcome);
  }
  return type == typeid(optim::SGD) && try_update<SgdRule>(optimizer, device, gate, outcome);
}

}  // namespace mezzo::detail
