#pragma once

#include "mezzo/error.h"
#include "optim/fused_rules.h"
#include "params/gradient_parts.h"
#include "params/param_state.h"
#include "params/param_storage.h"
#include "zero/backward_call.h"
#include "zero/distributed_storage.h"
#include "zero/sharded_gradient.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {

class Context;

/// Each rank holds a shard of the parameter's master, gradient and optimizer state, and at stage 3
/// of the parameter too. The program's tensors are proxies. See Note [Proxies].
class ShardedStorage final : public DistributedStorage {
 public:
  ShardedStorage(Context& context, const params::ParamState& state)
      : DistributedStorage(context), state_(state) {}

  /// Makes `parameter` a proxy for one span of `block`, or for `master` if that hides the block.
  /// `master` is null for an fp32 block.
  void place(const at::Tensor& parameter, std::shared_ptr<WeightBlock> block, size_t span,
             std::shared_ptr<ShardedMaster> master);
  /// Call it before the parameter gets another block, or none.
  void retire() const {
    if (block_) block_->retire();
    if (master_) master_->retire();
  }
  /// What the program's parameter is a proxy for.
  ShardedTensor& seen() const;
  bool hides_block() const { return master_ && master_->hides_block(); }
  /// Takes into the shards what the program has written through pointers.
  void keep_pinned_writes() const;

  const WeightShard& shard() const { return *shard_; }
  /// Whether `to`, `set_data` or a load has given the parameter other memory.
  bool is_rebound(const at::Tensor& parameter) const;
  /// The fp32 values, as a proxy.
  at::Tensor precise_values(const at::Tensor& parameter) const;

  at::Tensor read_master(const at::Tensor& parameter) override;
  at::Tensor expose_master(const at::Tensor& parameter, bool pins) override;
  void rebind_master(const at::Tensor& parameter, const at::Tensor& exposed,
                     const at::Tensor& values) override;
  bool has_left_master(const at::Tensor& parameter) const override {
    return master_ && !hides_block() && is_rebound(parameter);
  }
  void return_if_restored(const at::Tensor& parameter) override;

  bool has_fp32_values(const at::Tensor& parameter) override;
  at::Tensor proxy_for_loading(const at::Tensor& parameter) const override;
  at::Tensor keep_own_part(const at::Tensor& parameter, at::Tensor values) override;

  std::optional<params::GradientParts> gradient(const at::Tensor& parameter) override;
  std::optional<params::GradientParts> reduced_gradient(const at::Tensor& parameter) override;
  std::optional<params::GradientParts> steal_gradient(const at::Tensor& parameter) override;
  void set_gradient(const at::Tensor& parameter, params::GradientParts parts) override;
  void clamp_gradient(const at::Tensor& parameter, double limit) override;
  bool was_gradient_cleared(const at::Tensor& parameter, int64_t version) override;
  void note_step() override { unstepped_ = nullptr; }
  at::Tensor sum_as_tensor(const at::Tensor& parameter, const params::GradientParts& sum) override;
  params::GradientParts sum_from_tensor(const at::Tensor& parameter,
                                        const at::Tensor& sum) override;

  bool fits_kernels(const at::Tensor& parameter, const optim::StateTensors& state,
                    c10::Device device) override;
  void allow_own_step(const std::string& refusal) const override { throw Error(refusal); }
  params::UpdateTarget begin_update(const at::Tensor& parameter) override;
  float* state_values(const at::Tensor& parameter, at::Tensor& state, bool is_new) override;

  int64_t status(const at::Tensor& parameter) override;
  int64_t statuses_that_count_as_zeros() const override { return kNoGradient | kZeroedGradient; }
  void merge_gradient(const at::Tensor& parameter, bool any_rank_has_own) override;
  bool dropped_an_overflow(const at::Tensor& parameter, bool looks) override;

  /// A shard keeps its scale as a factor beside it.
  bool needs_unscaling() const override { return false; }
  c10::ScalarType reduction_type(const at::Tensor& /*parameter*/) const override {
    return shard_->held.scalar_type();
  }
  bool keeps_gradient_local(const PassEntry& entry, const BackwardCall& call) const override;
  void begin_pass(PassEntry& entry) override;
  at::Tensor take_gradient(const at::Tensor& parameter) override;
  void end_pass(PassEntry& entry) override;
  void on_foreign_gradient(const at::Tensor& parameter) override;
  void hand_over_owed(const at::Tensor& parameter, OwedGradients& owed) override;
  std::shared_ptr<WeightBlock> block() const override { return block_; }
  bool is_full_here(const at::Tensor& parameter) const override {
    return block_->is_resident() && !hides_block() && !is_rebound(parameter);
  }
  void count_pass() override {
    if (master_) master_->count_pass();
  }

 private:
  std::shared_ptr<ShardedGradient> give_gradient(const at::Tensor& parameter,
                                                 params::GradientParts parts = {});

  const params::ParamState& state_;
  std::shared_ptr<WeightBlock> block_;
  WeightShard* shard_ = nullptr;
  /// Only for a 16-bit block.
  std::shared_ptr<ShardedMaster> master_;

  /// The last pass's gradient, kept to notice an overflow if the program clears it without a step.
  std::shared_ptr<ShardedGradient> unstepped_;
};

}  // namespace mezzo::detail::zero
