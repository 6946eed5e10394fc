#include "zero/sharded_update.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <unordered_set>

#include "distributed/collectives.h"
#include "env/backends.h"
#include "env/device_value.h"
#include "mezzo/error.h"
#include "optim/fused_rule_of.h"
#include "optim/fused_rules.h"
#include "optim/parameters.h"
#include "optim/provisional_step_count.h"
#include "torch_compat/plain_ops.h"
#include "zero/context.h"
#include "zero/offload.h"
#include "zero/param_registry.h"
#include "zero/param_state.h"
#include "zero/scaled_values.h"
#include "zero/sharded_gradient.h"
#include "zero/sharded_state.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {
namespace {

/// Slices that one launch can update. Every rank forms the same ones, even of empty slices.
struct UpdateBatch {
  /// The first slice's. The others have its type, device and factor.
  ScaledValues gradient;
  c10::ScalarType weight_type;
  bool is_staged;
  int64_t elements = 0;
  optim::UpdateItems items = {};
  /// Of offloaded weights. The next batch's come while this one is updated, and the last one's go.
  Transfer arrival = {};
  Transfer departure = {};
};

class UpdateBatches {
 public:
  /// Two updates of one tied parameter must not be in one launch.
  bool holds(const WeightShard& shard) const { return shards_.count(&shard) != 0; }

  void add(const ParamState& state, const ScaledValues& gradient, kernels::UpdateItem item) {
    const WeightShard& shard = *state.shard;
    shards_.insert(&shard);
    const bool is_staged = shard.staged.defined();
    const auto takes = [&](const UpdateBatch& batch) {
      return batch.weight_type == shard.held.scalar_type() && batch.is_staged == is_staged &&
             batch.gradient.is_like(gradient) &&
             (!is_staged || batch.elements < state.options.gather_bucket);
    };
    const auto found = std::find_if(batches_.rbegin(), batches_.rend(), takes);
    UpdateBatch& batch =
        found != batches_.rend()
            ? *found
            : batches_.emplace_back(UpdateBatch{gradient, shard.held.scalar_type(), is_staged});
    item.weight = shard.master.data_ptr<float>();
    item.gradient = gradient.values.const_data_ptr();
    item.count = shard.master.numel();
    // For a resident block this is the rank's own part of the buffer that is gathered next.
    if (state.master) item.rounded = (is_staged ? shard.staged : shard.held).data_ptr();
    batch.items.push_back(item);
    batch.elements += shard.partition.size();
    if (!is_staged) return;
    batch.arrival.add(shard.staged, shard.held);
    batch.departure.add(shard.held, shard.staged);
  }

  template <class Launch>
  void run(Context& context, Launch launch) {
    for (UpdateBatch& batch : batches_) batch.arrival.start(context.copy_streams);
    for (UpdateBatch& batch : batches_) {
      batch.arrival.finish();
      launch(batch);
      batch.departure.start(context.copy_streams);
    }
    for (UpdateBatch& batch : batches_) batch.departure.finish();
    batches_.clear();
    shards_.clear();
  }

 private:
  std::deque<UpdateBatch> batches_;
  std::unordered_set<const WeightShard*> shards_;
};

/// The kernels multiply each gradient by the clip factor, so the gradient's own factor joins it.
env::DeviceSummary gate_for(const ScaledValues& gradient, const env::DeviceSummary& summary,
                            bool clips) {
  env::DeviceSummary gate(gradient.values.device());
  gate.bytes().copy_(summary.bytes());
  const at::Tensor factor = gate.float_at(offsetof(kernels::GradientSummary, clip_factor));
  if (!clips) factor.fill_(1);
  if (gradient.factor.defined()) factor.mul_(gradient.factor);
  return gate;
}

template <class Rule>
void launch_batch(Context& context, const UpdateBatch& batch, const typename Rule::Options& options,
                  const env::DeviceSummary& summary) {
  const at::Tensor& values = batch.gradient.values;
  const env::Kernels kernels(values.device());
  const kernels::UpdateTypes types{env::kernel_type(values.scalar_type()),
                                   env::kernel_type(batch.weight_type)};
  const kernels::UpdateGate gate{summary.get(), /*clips=*/true};
  if constexpr (std::is_same_v<Rule, optim::LambRule>) {
    const at::Tensor sums = at::empty({2 * static_cast<int64_t>(batch.items.size())},
                                      values.options().dtype(c10::kDouble));
    const kernels::LambOptions lamb = Rule::kernel_options(options);
    kernels->lamb_moments(batch.items, types, lamb, gate, sums.data_ptr<double>());
    const at::Tensor of_tensors =
        distributed::tensors_of_ranks(context, "takes Lamb's norms", sums).sum(0);
    kernels->lamb_step(batch.items, types, lamb, gate, of_tensors.const_data_ptr<double>());
  } else {
    Rule::launch(kernels, batch.items, types, options, gate);
  }
}

template <class Wanted, class Given>
Wanted& checked_cast(Given& given) {
  if (auto* wanted = dynamic_cast<Wanted*>(&given)) return *wanted;
  throw Error("a sharded optimizer was given a " + c10::demangle(typeid(given).name()) +
              " in place of its own options or state.\nKeep its own types, or use ZeRO stage 0.");
}

/// `pending` is null once the step is known to go ahead.
template <class Rule>
kernels::UpdateItem state_for(Context& context, torch::optim::Optimizer& optimizer,
                              const typename Rule::Options& options, const at::Tensor& parameter,
                              const ParamState& state,
                              const std::shared_ptr<optim::StepOutcome>& pending) {
  kernels::UpdateItem item;
  if (!Rule::has_state(options)) return item;
  using State = typename Rule::State;
  auto& slot = optimizer.state()[parameter.unsafeGetTensorImpl()];
  const bool is_new = slot == nullptr;
  if (is_new) slot = Rule::new_state(options, state.shard->master);
  checked_cast<State>(*slot);
  item.step = is_new ? 1 : 2;
  if constexpr (Rule::kCountsSteps) item.step = optim::count_step<State>(slot, pending);

  const auto floats_of = [&](const at::Tensor* place) -> float* {
    if (place == nullptr) return nullptr;
    auto& tensor = const_cast<at::Tensor&>(*place);
    if (is_new) tensor = ShardedState::proxy_for(context, parameter, state, tensor);
    return ShardedState::shard_of(context, tensor, parameter, state).data_ptr<float>();
  };
  const optim::StateTensors tensors = Rule::tensors(options, static_cast<const State&>(*slot));
  item.momentum = floats_of(tensors.momentum);
  item.variance = floats_of(tensors.variance);
  item.max_variance = floats_of(tensors.max_variance);
  return item;
}

template <class Rule>
bool needs_new_state(const torch::optim::Optimizer& optimizer) {
  for (const auto& group : optimizer.param_groups()) {
    if (!Rule::has_state(checked_cast<const typename Rule::Options>(group.options()))) continue;
    for (const at::Tensor& parameter : group.params()) {
      const bool has_state = optimizer.state().count(parameter.unsafeGetTensorImpl()) != 0;
      if (!has_state && parameter.grad().defined()) return true;
    }
  }
  return false;
}

template <class Rule>
void update_with(Context& context, torch::optim::Optimizer& optimizer,
                 const env::DeviceSummary& summary, bool clips,
                 std::shared_ptr<optim::StepOutcome> pending) {
  // A skipped step must not leave new state behind. Whether to wait must not hang on timing, which
  // differs between ranks.
  if (needs_new_state<Rule>(optimizer) || summary.bytes().is_cpu()) {
    if (pending->skipped()) return;
    pending = nullptr;
  }
  context.residency.drop_all();
  std::vector<std::shared_ptr<WeightBlock>> blocks;
  std::unordered_set<const WeightBlock*> listed;
  for (const auto& group : optimizer.param_groups()) {
    const auto& options = checked_cast<const typename Rule::Options>(group.options());
    const auto launch = [&](const UpdateBatch& batch) {
      launch_batch<Rule>(context, batch, options, gate_for(batch.gradient, summary, clips));
    };
    UpdateBatches batches;
    for (const at::Tensor& parameter : group.params()) {
      const std::shared_ptr<ShardedGradient> gradient = sharded_gradient_of(context, parameter);
      const std::shared_ptr<ParamState> state = context.param_registry.find_sharded(parameter);
      if (!gradient || !state) continue;
      if (batches.holds(*state->shard)) batches.run(context, launch);
      batches.add(*state, gradient->filled_shard(),
                  state_for<Rule>(context, optimizer, options, parameter, *state, pending));
      if (Rule::kBumpsVersion) parameter.unsafeGetTensorImpl()->bump_version();
      if (listed.insert(state->block.get()).second) blocks.push_back(state->block);
    }
    batches.run(context, launch);
  }
  WeightBlock::refresh(context, blocks);
}

}  // namespace

void require_shardable(Context& context, const torch::optim::Optimizer& optimizer) {
  if (!context.param_registry.in_use() ||
      optim::with_fused_rule(optimizer, [](auto /*rule*/) { return true; }))
    return;
  const std::vector<at::Tensor> parameters = optim::parameters_of(optimizer);
  if (std::none_of(parameters.begin(), parameters.end(),
                   [&](const at::Tensor& each) { return is_sharded(context, each); }))
    return;
  throw Error("the optimizer " + c10::demangle(typeid(optimizer).name()) +
              " cannot be sharded: mezzo does not know its state, or whether it needs whole "
              "tensors.\nUse ZeRO stage 0, or Adam, AdamW, SGD, Adagrad, RMSprop, Lion or Lamb.");
}

void update_shards(Context& context, torch::optim::Optimizer& optimizer,
                   const env::DeviceSummary& summary, bool clips,
                   const std::shared_ptr<optim::StepOutcome>& outcome) {
  const compat::PlainOps plain;
  for (const at::Tensor& parameter : optim::parameters_of(optimizer)) {
    if (const std::shared_ptr<ParamState> state = context.param_registry.find(parameter))
      state->unstepped = nullptr;
  }
  optim::with_fused_rule(optimizer, [&](auto rule) {
    update_with<decltype(rule)>(context, optimizer, summary, clips, outcome);
    return true;
  });
}

}  // namespace mezzo::detail::zero
