#include "zero/shard_sums.h"

#include <ATen/ops/scalar_tensor.h>

#include "distributed/collectives.h"
#include "torch_compat/plain_ops.h"
#include "zero/context.h"
#include "zero/param_state.h"
#include "zero/reducer.h"
#include "zero/scaled_values.h"
#include "zero/sharded_state.h"

namespace mezzo::detail::zero {

template <class Visit>
ShardSums::Tensors ShardSums::for_each_sharded(const Tensors& parameters, Visit visit) {
  if (!context_.param_registry.in_use()) return parameters;
  const compat::PlainOps plain;
  Tensors others;
  for (const at::Tensor& parameter : parameters) {
    if (const std::shared_ptr<ParamState> state = context_.param_registry.find(parameter);
        state && state->is_sharded()) {
      visit(parameter, *state, entries_[parameter]);
    } else {
      others.push_back(parameter);
    }
  }
  return others;
}

ShardSums::Tensors ShardSums::add(const Tensors& parameters, bool takes) {
  return for_each_sharded(
      parameters, [&](const at::Tensor& parameter, ParamState& state, Entry& entry) {
        state.unstepped = nullptr;
        if (entry.unclipped) {
          (entry.sum ? *entry.sum : entry.sum.emplace()).add(*std::exchange(entry.unclipped, {}));
          return;
        }
        const std::shared_ptr<ShardedGradient> gradient = sharded_gradient_of(context_, parameter);
        if (!gradient) return;
        // The window itself has the other reference.
        const at::Tensor& proxy = parameter.grad();
        if (takes && !entry.sum && proxy.use_count() == 1 && proxy.storage().use_count() == 2) {
          entry.sum = gradient->give_away();
          entry.sum->shard.widen();
          entry.sum->local.widen();
        } else {
          (entry.sum ? *entry.sum : entry.sum.emplace()).add(gradient->parts);
        }
        if (takes) parameter.mutable_grad().reset();
      });
}

ShardSums::Tensors ShardSums::move_to_grads(const Tensors& parameters) {
  return for_each_sharded(
      parameters, [&](const at::Tensor& parameter, ParamState& state, Entry& entry) {
        if (!entry.sum || parameter.grad().defined()) return;
        state.give_gradient(context_, parameter, *std::exchange(entry.sum, std::nullopt));
      });
}

ShardSums::Tensors ShardSums::complete(const Tensors& parameters) {
  ShardedGradients full_gradients;
  Tensors others = for_each_sharded(
      parameters, [&](const at::Tensor& parameter, ParamState& state, Entry& entry) {
        std::optional<GradientParts> sum = std::exchange(entry, {}).sum;
        if (previews_.find(parameter) != nullptr) return previews_.erase(parameter);
        std::shared_ptr<ShardedGradient> gradient = sharded_gradient_of(context_, parameter);
        if (sum && !gradient) gradient = state.give_gradient(context_, parameter);
        if (!gradient) return;
        if (sum) {
          sum->add(gradient->parts);
          gradient->parts = std::move(*sum);
        }
        full_gradients.push_back(gradient);
      });
  multiply(full_gradients, 1.0 / static_cast<double>(divisor_));
  if (previews_.size() == 0) previewed_.clear();
  return others;
}

void ShardSums::forget(const Tensors& parameters) {
  for (const at::Tensor& parameter : parameters) {
    entries_.erase(parameter);
    previews_.erase(parameter);
  }
}

std::optional<GradientParts> ShardSums::sum_and_gradient_of(const at::Tensor& parameter) {
  const std::optional<GradientParts>& sum = entries_[parameter].sum;
  const std::shared_ptr<ShardedGradient> gradient = sharded_gradient_of(context_, parameter);
  if (!sum && !gradient) return std::nullopt;
  GradientParts total;
  if (sum) total.add(*sum);
  if (gradient) total.add(gradient->parts);
  return total;
}

ShardSums::Tensors ShardSums::snapshot(const Tensors& parameters) {
  return for_each_sharded(parameters, [&](const at::Tensor& parameter, ParamState&, Entry& entry) {
    const std::shared_ptr<ShardedGradient> gradient = sharded_gradient_of(context_, parameter);
    if (!gradient || entry.unclipped) return;
    reduce_local_parts(context_, {gradient});
    entry.unclipped = gradient->parts;
  });
}

ShardSums::Tensors ShardSums::preview(const Tensors& parameters) {
  ShardedGradients full_gradients;
  Tensors others =
      for_each_sharded(parameters, [&](const at::Tensor& parameter, ParamState& state, Entry&) {
        if (previews_.find(parameter) != nullptr) return;
        std::optional<GradientParts> total = sum_and_gradient_of(parameter);
        if (!total) return;
        std::shared_ptr<ShardedGradient> gradient = sharded_gradient_of(context_, parameter);
        if (!gradient) gradient = state.give_gradient(context_, parameter);
        gradient->parts = std::move(*total);
        previews_[parameter] = full_gradients.emplace_back(gradient);
        previewed_.emplace_back(parameter);
      });
  multiply(full_gradients, 1.0 / static_cast<double>(divisor_));
  return others;
}

ShardSums::Tensors ShardSums::reopen() {
  const compat::PlainOps plain;
  Tensors cleared;
  ShardedGradients kept;
  bool has_overflowed = false;
  for (const compat::WeakTensor& each : std::exchange(previewed_, {})) {
    const at::Tensor parameter = each.lock();
    const std::weak_ptr<ShardedGradient>* preview = previews_.find(parameter);
    if (preview == nullptr) continue;
    const std::shared_ptr<ShardedGradient> gradient = sharded_gradient_of(context_, parameter);
    Entry& entry = entries_[parameter];
    if (gradient && gradient == preview->lock() && !gradient->was_zeroed()) {
      // The gradient now stands for all the micro-batches.
      kept.push_back(gradient);
      entry.sum.reset();
    } else {
      cleared.push_back(parameter);
      has_overflowed = has_overflowed || (entry.sum && !entry.sum->is_finite());
    }
  }
  previews_ = {};
  entries_.for_each([](const at::Tensor& /*parameter*/, Entry& entry) { entry.unclipped.reset(); });
  if (cleared.empty() && kept.empty()) return {};
  has_overflowed = distributed::on_any_rank(
      context_, "is in mezzo::backward, with no step since a clip", has_overflowed);
  multiply(kept, static_cast<double>(divisor_));
  return has_overflowed ? cleared : Tensors();
}

at::Tensor ShardSums::sum_of(const at::Tensor& parameter) {
  const Entry* entry = entries_.find(parameter);
  if (entry == nullptr || !entry->sum) return {};
  const compat::PlainOps plain;
  const ParamState& state = *context_.param_registry.find(parameter);
  ScaledValues shard = entry->sum->shard;
  shard.widen();
  return ShardedState::proxy_for(context_, parameter, state, shard.values);
}

void ShardSums::set_sum(const at::Tensor& parameter, const at::Tensor& sum) {
  entries_.erase(parameter);
  if (!sum.defined()) return;
  const compat::PlainOps plain;
  at::Tensor proxy = sum;
  const at::Tensor& shard =
      ShardedState::shard_of(context_, proxy, parameter, *context_.param_registry.find(parameter));
  entries_[parameter].sum.emplace().shard.values = shard.clone();
}

void ShardSums::multiply(const ShardedGradients& gradients, double factor) const {
  if (divisor_ != 1 && !gradients.empty()) multiply_each(gradients, at::scalar_tensor(factor));
}

}  // namespace mezzo::detail::zero
