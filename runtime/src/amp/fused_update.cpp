#include "amp/fused_update.h"

#include <ATen/ops/empty.h>
#include <c10/util/Type.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>

#include "amp/context.h"
#include "distributed/collectives.h"
#include "env/backends.h"
#include "optim/adagrad_state.h"
#include "optim/fused_rule_of.h"
#include "optim/fused_rules.h"
#include "optim/provisional_step_count.h"
#include "params/gradient_parts.h"
#include "params/param_storage.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/tensor_internals.h"
#include "zero/offload.h"
#include "zero/placement.h"

namespace mezzo::detail::amp {
namespace {

/// Tensors that one launch can update. Every rank forms the same batches, even of empty shards.
struct UpdateBatch {
  /// The other tensors have the types, device and gradient factor of this one.
  params::UpdateTarget first;
  int64_t staged_elements = 0;
  optim::UpdateItems items = {};
  /// Copies of offloaded weights to the update's device and back. They overlap other batches'
  /// updates.
  zero::Transfer arrival = {};
  zero::Transfer departure = {};

  bool takes(const params::UpdateTarget& target) const {
    return rounded_type_of(first) == rounded_type_of(target) &&
           first.gradient.is_like(target.gradient) && first.spans_ranks == target.spans_ranks &&
           first.staged.defined() == target.staged.defined() &&
           (!target.staged.defined() || staged_elements < target.bucket_size);
  }

  static kernels::Dtype rounded_type_of(const params::UpdateTarget& target) {
    return env::kernel_type(target.rounded.defined() ? target.rounded.scalar_type() : c10::kFloat);
  }
};

class UpdateBatches {
 public:
  /// Whether a tied parameter is already waiting. LibTorch updates it once for each use, in order,
  /// which one launch cannot do.
  bool holds(const params::UpdateTarget& target) const {
    return target.identity != nullptr && held_.count(target.identity) != 0;
  }

  void add(const params::UpdateTarget& target, kernels::UpdateItem item) {
    held_.insert(target.identity);
    const auto found = std::find_if(batches_.rbegin(), batches_.rend(),
                                    [&](const UpdateBatch& batch) { return batch.takes(target); });
    UpdateBatch& batch =
        found != batches_.rend() ? *found : batches_.emplace_back(UpdateBatch{target});
    item.weight = target.weights.data_ptr<float>();
    item.gradient = target.gradient.values.const_data_ptr();
    item.count = target.weights.numel();
    if (target.rounded.defined()) item.rounded = target.rounded.data_ptr();
    batch.items.push_back(item);
    if (!target.staged.defined()) return;
    batch.staged_elements += target.size;
    batch.arrival.add(target.staged, target.distant);
    batch.departure.add(target.distant, target.staged);
  }

  template <class Launch>
  void run(zero::CopyStreams& streams, Launch launch) {
    for (UpdateBatch& batch : batches_) batch.arrival.start(streams);
    for (UpdateBatch& batch : batches_) {
      batch.arrival.finish();
      launch(batch);
      batch.departure.start(streams);
    }
    for (UpdateBatch& batch : batches_) batch.departure.finish();
    batches_.clear();
    held_.clear();
  }

 private:
  std::vector<UpdateBatch> batches_;
  ska::flat_hash_set<const void*> held_;
};

/// The kernels multiply each gradient by the clip factor, so the gradient's own factor joins it.
env::DeviceSummary summary_with_factor(const params::ScaledValues& gradient,
                                       const env::DeviceSummary& summary, bool clips) {
  env::DeviceSummary copy(gradient.values.device());
  copy.bytes().copy_(summary.bytes());
  const at::Tensor factor = copy.float_at(offsetof(kernels::GradientSummary, clip_factor));
  if (!clips) factor.fill_(1);
  if (gradient.factor.defined()) factor.mul_(gradient.factor);
  return copy;
}

template <class Rule>
void launch_batch(Context& context, const UpdateBatch& batch, const typename Rule::Options& options,
                  const env::DeviceSummary& summary, Clipping clipping) {
  const bool clips = clipping != Clipping::none;
  const params::ScaledValues& gradient = batch.first.gradient;
  const c10::Device device = gradient.values.device();
  const bool is_plain = !gradient.factor.defined() && summary.bytes().device() == device;
  const env::DeviceSummary own = is_plain ? summary : summary_with_factor(gradient, summary, clips);
  const kernels::UpdateGate gate{own.get(), clips || !is_plain, clipping == Clipping::in_place};
  const kernels::UpdateTypes types{env::kernel_type(gradient.values.scalar_type()),
                                   UpdateBatch::rounded_type_of(batch.first)};
  const env::Kernels kernels(device);
  if constexpr (std::is_same_v<Rule, optim::LambRule>) {
    if (batch.first.spans_ranks) {
      const at::Tensor sums = at::empty({2 * static_cast<int64_t>(batch.items.size())},
                                        gradient.values.options().dtype(c10::kDouble));
      const kernels::LambOptions lamb = Rule::kernel_options(options);
      kernels->lamb_moments(batch.items, types, lamb, gate, sums.data_ptr<double>());
      const at::Tensor totals =
          distributed::tensors_of_ranks(context, "takes Lamb's norms", sums).sum(0);
      return kernels->lamb_step(batch.items, types, lamb, gate, totals.const_data_ptr<double>());
    }
  }
  Rule::launch(kernels, batch.items, types, options, gate);
}

/// Null for options or state of the program's own, which only its own step() understands.
template <class Wanted, class Given>
const Wanted* stock_form_of(const Given& given, const params::ParamStorage& storage) {
  const auto* stock = dynamic_cast<const Wanted*>(&given);
  if (stock != nullptr) return stock;
  storage.allow_own_step(
      "a sharded optimizer was given a " + c10::demangle(typeid(given).name()) +
      " in place of its own options or state.\nKeep its own types, or use ZeRO stage 0.");
  return nullptr;
}

struct UpdatePlan {
  std::vector<at::Tensor> parameters;
  /// Where each group's parameters end.
  std::vector<size_t> group_ends;
  bool needs_new_state = false;
};

template <class Rule>
UpdatePlan plan_update(Context& context, const torch::optim::Optimizer& optimizer,
                       c10::Device device) {
  UpdatePlan plan;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      params::ParamStorage& storage = context.storage_of(parameter);
      storage.note_step();
      if (!parameter.grad().defined()) continue;
      const auto* options = stock_form_of<typename Rule::Options>(group.options(), storage);
      if (options == nullptr) continue;
      const auto slot = optimizer.state().find(compat::identity_of(parameter));
      const bool has_slot = slot != optimizer.state().end() && slot->second;
      optim::StateTensors tensors;
      if (Rule::has_state(*options) && has_slot) {
        const auto* state = stock_form_of<typename Rule::State>(*slot->second, storage);
        if (state == nullptr) continue;
        tensors = Rule::tensors(*options, *state);
      }
      if (!storage.fits_kernels(parameter, tensors, device)) continue;
      plan.parameters.push_back(parameter);
      plan.needs_new_state |= Rule::has_state(*options) && !has_slot;
    }
    plan.group_ends.push_back(plan.parameters.size());
  }
  return plan;
}

/// Counts the step and creates any missing state. `pending` is null once it is known that the step
/// is not skipped.
template <class Rule>
kernels::UpdateItem state_for(torch::optim::Optimizer& optimizer,
                              const typename Rule::Options& options, const at::Tensor& parameter,
                              params::ParamStorage& storage, const at::Tensor& weights,
                              const std::shared_ptr<optim::StepOutcome>& pending) {
  kernels::UpdateItem item;
  if (!Rule::has_state(options)) return item;
  using State = typename Rule::State;
  auto& slot = optimizer.state()[compat::identity_of(parameter)];
  const bool is_new = slot == nullptr;
  if (is_new) slot = Rule::new_state(options, weights);
  item.step = is_new ? 1 : 2;
  if constexpr (Rule::kCountsSteps) item.step = optim::count_step<State>(slot, pending);
  const auto values_of = [&](const at::Tensor* tensor) {
    return tensor != nullptr
               ? storage.state_values(parameter, const_cast<at::Tensor&>(*tensor), is_new)
               : nullptr;
  };
  const optim::StateTensors tensors = Rule::tensors(options, static_cast<const State&>(*slot));
  item.momentum = values_of(tensors.momentum);
  item.variance = values_of(tensors.variance);
  item.max_variance = values_of(tensors.max_variance);
  return item;
}

template <class Rule>
void run_update(Context& context, torch::optim::Optimizer& optimizer, const UpdatePlan& plan,
                const env::DeviceSummary& summary, Clipping clipping,
                std::shared_ptr<optim::StepOutcome> pending) {
  // A skipped step must not leave new state behind. All ranks must take the same branch, so there
  // it cannot depend on timing.
  const bool is_known =
      context.job.is_distributed() ? pending->is_on_host() : pending->has_arrived();
  if (plan.needs_new_state || is_known) {
    if (pending->skipped()) return;
    pending = nullptr;
  }
  size_t next = 0;
  UpdateBatches batches;
  for (size_t group = 0; group < plan.group_ends.size(); ++group) {
    if (next == plan.group_ends[group]) continue;
    const auto& options =
        static_cast<const typename Rule::Options&>(optimizer.param_groups()[group].options());
    const auto launch = [&](const UpdateBatch& batch) {
      launch_batch<Rule>(context, batch, options, summary, clipping);
    };
    for (; next < plan.group_ends[group]; ++next) {
      const at::Tensor& parameter = plan.parameters[next];
      params::ParamStorage& storage = context.storage_of(parameter);
      const params::UpdateTarget target = storage.begin_update(parameter);
      if (batches.holds(target)) batches.run(context.copy_streams, launch);
      batches.add(target,
                  state_for<Rule>(optimizer, options, parameter, storage, target.weights, pending));
      // Autograd must notice a backward through changed weights exactly when it does in the
      // original.
      if (Rule::kBumpsVersion) compat::bump_version(parameter);
    }
    batches.run(context.copy_streams, launch);
  }
  if (context.params.has_distributed()) zero::gather_updated(context, plan.parameters);
}

}  // namespace

std::vector<at::Tensor> update_on_kernels(Context& context, torch::optim::Optimizer& optimizer,
                                          const env::DeviceSummary& summary, Clipping clipping,
                                          const std::shared_ptr<optim::StepOutcome>& outcome) {
  const compat::PlainOps plain;
  if (context.masters.in_use()) optim::widen_adagrad_state(optimizer);
  UpdatePlan plan;
  context.masters.update_both([&] {
    return optim::with_fused_rule(optimizer, [&](auto rule) {
      using Rule = decltype(rule);
      plan = plan_update<Rule>(context, optimizer, summary.bytes().device());
      if (!plan.parameters.empty())
        run_update<Rule>(context, optimizer, plan, summary, clipping, outcome);
      return true;
    });
  });
  return std::move(plan.parameters);
}

}  // namespace mezzo::detail::amp
