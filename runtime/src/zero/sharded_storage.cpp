#include "zero/sharded_storage.h"

#include "env/backends.h"
#include "params/param_registry.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"
#include "zero/context.h"
#include "zero/layout.h"
#include "zero/reducer.h"
#include "zero/sharded_state.h"

namespace mezzo::detail::zero {

void ShardedStorage::place(const at::Tensor& parameter, std::shared_ptr<WeightBlock> block,
                           size_t span, std::shared_ptr<ShardedMaster> master) {
  retire();
  block_ = std::move(block);
  shard_ = &block_->shard(span);
  master_ = std::move(master);

  if (!seen().unsharded().is_behind(parameter))
    parameter.set_data(seen().unsharded().proxy(parameter, shard_->offset));
  compat::watch_pointers(parameter);
}

ShardedTensor& ShardedStorage::seen() const {
  if (hides_block()) return *master_;
  return *block_;
}

void ShardedStorage::keep_pinned_writes() const {
  if (block_->is_pinned()) block_->keep_writes();
  if (hides_block() && master_->is_pinned()) master_->keep_writes();
}

bool ShardedStorage::is_rebound(const at::Tensor& parameter) const {
  return !seen().unsharded().is_behind(parameter) || parameter.numel() != shard_->partition.size();
}

at::Tensor ShardedStorage::precise_values(const at::Tensor& parameter) const {
  return master_ && !hides_block() ? master_->unsharded().proxy(parameter) : parameter;
}

at::Tensor ShardedStorage::read_master(const at::Tensor& parameter) {
  if (!is_rebound(parameter)) return precise_values(parameter);
  // As after `model->to(torch::kCPU)`, which takes only the rounded values along.
  if (!has_left_master(parameter) || !can_be_flattened(parameter) ||
      parameter.numel() != shard_->partition.size())
    return params::ParamStorage::read_master(parameter);
  return with_writes(compat::with_own_memory(precise_values(parameter)).to(parameter.device()),
                     parameter.detach(), shard_->held.scalar_type());
}

at::Tensor ShardedStorage::expose_master(const at::Tensor& parameter, bool pins) {
  return master_ && !hides_block() && !is_rebound(parameter)
             ? precise_values(parameter)
             : params::ParamStorage::expose_master(parameter, pins);
}

void ShardedStorage::rebind_master(const at::Tensor& parameter, const at::Tensor& exposed,
                                   const at::Tensor& values) {
  if (is_rebound(parameter)) return params::ParamStorage::rebind_master(parameter, exposed, values);
  const compat::PlainOps plain;
  // A third reference to the master's storage is the program's backup, which must keep its values.
  if (values.sizes() == exposed.sizes() && compat::storage_as_it_is(exposed).use_count() == 2) {
    exposed.copy_(values);
  } else {
    parameter.set_data(values);
  }
}

void ShardedStorage::return_if_restored(const at::Tensor& parameter) {
  if (!has_left_master(parameter) || !master_->unsharded().is_behind(parameter) ||
      parameter.numel() != shard_->partition.size()) {
    return;
  }
  const compat::PlainOps plain;
  parameter.set_data(block_->unsharded().proxy(parameter, shard_->offset));
}

bool ShardedStorage::has_fp32_values(const at::Tensor& parameter) {
  return !is_rebound(parameter) || params::ParamStorage::has_fp32_values(parameter);
}

at::Tensor ShardedStorage::proxy_for_loading(const at::Tensor& parameter) const {
  return is_rebound(parameter) ? at::Tensor() : precise_values(parameter);
}

at::Tensor ShardedStorage::keep_own_part(const at::Tensor& parameter, at::Tensor values) {
  if (!is_rebound(parameter) && !compat::is_proxy(values))
    ShardedState::shard_of(context_, values, parameter, *shard_);
  return values;
}

std::shared_ptr<ShardedGradient> ShardedStorage::give_gradient(const at::Tensor& parameter,
                                                               params::GradientParts parts) {
  return ShardedGradient::give(context_, parameter, state_.options, block_->optimizer_home(),
                               std::move(parts));
}

std::optional<params::GradientParts> ShardedStorage::gradient(const at::Tensor& parameter) {
  const std::shared_ptr<ShardedGradient> own = sharded_gradient_of(context_, parameter);
  return own ? std::optional(own->parts) : std::nullopt;
}

std::optional<params::GradientParts> ShardedStorage::reduced_gradient(const at::Tensor& parameter) {
  if (const auto own = sharded_gradient_of(context_, parameter))
    reduce_local_parts(context_, {own});
  return gradient(parameter);
}

std::optional<params::GradientParts> ShardedStorage::steal_gradient(const at::Tensor& parameter) {
  const std::shared_ptr<ShardedGradient> own = sharded_gradient_of(context_, parameter);
  // The sharded gradient itself has the storage's other reference.
  if (!own || parameter.grad().use_count() > 1 ||
      compat::storage_as_it_is(parameter.grad()).use_count() > 2)
    return std::nullopt;
  params::GradientParts parts = own->give_away();
  parts.shard.widen();
  parts.local.widen();
  return parts;
}

void ShardedStorage::set_gradient(const at::Tensor& parameter, params::GradientParts parts) {
  if (const std::shared_ptr<ShardedGradient> own = sharded_gradient_of(context_, parameter)) {
    own->parts = std::move(parts);
  } else {
    give_gradient(parameter, std::move(parts));
  }
}

void ShardedStorage::clamp_gradient(const at::Tensor& parameter, double limit) {
  if (const auto own = sharded_gradient_of(context_, parameter)) own->clamp(limit);
}

bool ShardedStorage::was_gradient_cleared(const at::Tensor& parameter, int64_t /*version*/) {
  const std::shared_ptr<ShardedGradient> own = sharded_gradient_of(context_, parameter);
  return !own || own->was_zeroed();
}

at::Tensor ShardedStorage::sum_as_tensor(const at::Tensor& parameter,
                                         const params::GradientParts& sum) {
  params::ScaledValues own = sum.shard;
  own.widen();
  return ShardedState::proxy_for(context_, parameter, *shard_, own.values);
}

params::GradientParts ShardedStorage::sum_from_tensor(const at::Tensor& parameter,
                                                      const at::Tensor& sum) {
  at::Tensor proxy = sum;
  return {{}, {ShardedState::shard_of(context_, proxy, parameter, *shard_).clone(), {}}, {}};
}

bool ShardedStorage::fits_kernels(const at::Tensor& parameter, const optim::StateTensors& /*state*/,
                                  c10::Device /*device*/) {
  // A state sync has sharded every gradient, but those of parameters that some rank has dropped.
  if (sharded_gradient_of(context_, parameter)) return true;
  throw Error(params::describe_parameter(context_, parameter, 0) +
              " is sharded, and another rank has dropped it, so it cannot be updated.\nKeep the "
              "model on every rank.");
}

params::UpdateTarget ShardedStorage::begin_update(const at::Tensor& parameter) {
  // Gathered weights are about to be out of date.
  context_.residency.drop_all();
  block_->wait_for_arrival();
  params::UpdateTarget target{shard_->writable_master(),
                              {},
                              sharded_gradient_of(context_, parameter)->filled_shard(),
                              shard_,
                              /*spans_ranks=*/true};
  // In a resident block, `held` is this rank's part of the buffer that is gathered next.
  if (master_) target.rounded = shard_->staged.defined() ? shard_->staged : shard_->held;
  if (shard_->staged.defined()) {
    target.distant = shard_->held;
    target.staged = shard_->staged;
    target.size = shard_->partition.size();
    target.bucket_size = state_.options.gather_bucket;
  }
  return target;
}

float* ShardedStorage::state_values(const at::Tensor& parameter, at::Tensor& state, bool is_new) {
  if (is_new) state = ShardedState::proxy_for(context_, parameter, *shard_, state);
  return ShardedState::shard_of(context_, state, parameter, *shard_).data_ptr<float>();
}

int64_t ShardedStorage::status(const at::Tensor& parameter) {
  int64_t position = is_rebound(parameter) ? kHasMoved : kHasStayed;
  if (seen().is_pinned() && (hides_block() || !block_->is_resident())) position |= kIsPinned;
  if (master_ && master_->is_read_often()) position |= kIsReadInFp32;
  if (!parameter.grad().defined()) return position | kNoGradient;
  const std::shared_ptr<ShardedGradient> own = sharded_gradient_of(context_, parameter);
  if (!own) return position | kOwnGradient;
  return position | (own->was_zeroed() ? kZeroedGradient : kSharedGradient);
}

void ShardedStorage::merge_gradient(const at::Tensor& parameter, bool any_rank_has_own) {
  const std::shared_ptr<ShardedGradient> own = sharded_gradient_of(context_, parameter);
  const bool is_ordinary = parameter.grad().defined() && !own;
  if (!any_rank_has_own && !is_ordinary) {
    if (own) own->apply_zeroing();
    return;
  }
  params::GradientParts parts;
  parts.has_local = true;
  if (is_ordinary)
    parts.local.values = flat_view(in_layout_of(parameter, parameter.grad(), parameter.device()));
  // If the program derived this gradient from one that overflowed, the overflow must carry over.
  // Multiplying by 0 leaves NaN exactly where the old shard was not finite.
  if (unstepped_ && unstepped_->parts.shard.values.defined() &&
      unstepped_->partition.size() == parameter.numel()) {
    parts.shard.values = unstepped_->parts.shard.true_values().mul_(0);
  }
  const std::shared_ptr<ShardedGradient> given = give_gradient(parameter, std::move(parts));
  if (unstepped_) unstepped_ = given;
}

bool ShardedStorage::dropped_an_overflow(const at::Tensor& parameter, bool looks) {
  if (!unstepped_) return false;
  if (parameter.defined() && parameter.grad().defined() && !unstepped_->was_zeroed()) return false;
  const std::shared_ptr<ShardedGradient> last = std::exchange(unstepped_, nullptr);
  return looks && !last->parts.is_finite();
}

bool ShardedStorage::keeps_gradient_local(const PassEntry& entry, const BackwardCall& call) const {
  if (call.creates_graph) {
    throw Error(params::describe_parameter(context_, entry.parameter, 0) +
                " is sharded, so its .grad() can have no graph.\nTake that gradient with "
                "mezzo::grad, or use ZeRO stage 0.");
  }
  // Only stage 1 accumulates full gradients. Stage 2 reduces every pass, to hold just a shard.
  return context_.job.is_distributed() && state_.options.stage == 1 && call.accumulates;
}

void ShardedStorage::begin_pass(PassEntry& entry) {
  entry.gradient = sharded_gradient_of(context_, entry.parameter);
  if (!entry.gradient) entry.gradient = give_gradient(entry.parameter);
  entry.proxy = std::exchange(entry.parameter.mutable_grad(), at::Tensor());
  unstepped_ = entry.gradient;
}

at::Tensor ShardedStorage::take_gradient(const at::Tensor& parameter) {
  const at::Tensor own = std::exchange(parameter.mutable_grad(), at::Tensor());
  return own.defined() ? flat_view(in_layout_of(parameter, own, own.device())) : at::Tensor();
}

void ShardedStorage::end_pass(PassEntry& entry) {
  if (entry.gradient) entry.parameter.mutable_grad() = std::move(entry.proxy);
}

void ShardedStorage::on_foreign_gradient(const at::Tensor& parameter) {
  throw Error(params::describe_parameter(context_, parameter, 0) +
              " is sharded, and got a gradient from a backward pass that is not "
              "mezzo's.\nCall mezzo::backward or the engine's, and not from inside another.");
}

void ShardedStorage::hand_over_owed(const at::Tensor& parameter, OwedGradients& owed) {
  if (auto own = sharded_gradient_of(context_, parameter))
    owed.with_local_parts.push_back(std::move(own));
}

}  // namespace mezzo::detail::zero
