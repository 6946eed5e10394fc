#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <vector>

#include "params/param_state.h"
#include "params/param_storage.h"
#include "zero/backward_call.h"
#include "zero/context.h"
#include "zero/sharded_gradient.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {

/// What one rank reports of a parameter in a state sync.
enum Status : int64_t {
  kNoGradient = 1,
  /// Left by the ranks' last reduction.
  kSharedGradient = 2,
  kZeroedGradient = 4,
  /// This rank's own gradient, not yet averaged: from a local or foreign pass, or set by hand.
  kOwnGradient = 8,
  kIsGone = 16,
  /// A sharded parameter was rebound.
  kHasMoved = 32,
  kHasStayed = 64,
  /// The program has taken a pointer to a parameter that is not resident.
  kIsPinned = 128,
  /// See Note [Rounded blocks].
  kIsReadInFp32 = 256,
};

/// One parameter's part in a backward pass.
struct PassEntry {
  std::shared_ptr<params::ParamState> state;
  at::Tensor parameter;
  /// If sharded: the gradient to add to, and its proxy, which is out of `.grad()` during the pass.
  std::shared_ptr<ShardedGradient> gradient;
  at::Tensor proxy;
  /// Its index in the Reducer. Empty if the gradient stays local or cannot go in a bucket.
  std::optional<size_t> reducer_index;
  bool stays_local = false;
  bool is_used_here = false;
  bool was_taken = false;
};

/// Gradients that an earlier pass has left for a later reduction.
struct OwedGradients {
  ShardedGradients with_local_parts;
  /// Replicated parameters whose gradients differ between the ranks.
  std::vector<at::Tensor> unaveraged;
};

/// The storage of a parameter that the ranks train together.
class DistributedStorage : public params::ParamStorage {
 public:
  // State syncs.

  /// Bits of Status.
  virtual int64_t status(const at::Tensor& parameter) = 0;
  /// The statuses that other ranks may report, without an error, while one reports kOwnGradient.
  virtual int64_t statuses_that_count_as_zeros() const = 0;
  /// Makes `.grad()` the same kind on all ranks.
  virtual void merge_gradient(const at::Tensor& parameter, bool any_rank_has_own) = 0;
  /// Forgets a gradient that the program cleared without a step. If `looks`, returns whether that
  /// gradient had overflowed. `parameter` is undefined if it is gone.
  virtual bool dropped_an_overflow(const at::Tensor& /*parameter*/, bool /*looks*/) {
    return false;
  }

  // Backward passes.

  /// Whether the loss scale must be taken out of `.grad()` after a pass.
  virtual bool needs_unscaling() const = 0;
  /// The type in which its gradient travels, unless the config names one.
  virtual c10::ScalarType reduction_type(const at::Tensor& parameter) const = 0;
  /// Whether this pass leaves the reduction for later. Throws mezzo::Error if it cannot be run.
  virtual bool keeps_gradient_local(const PassEntry& entry, const BackwardCall& call) const = 0;
  virtual void begin_pass(PassEntry& entry) = 0;
  /// The gradient that autograd has just made, as flat fp32 values. Undefined if there is none to
  /// send.
  virtual at::Tensor take_gradient(const at::Tensor& parameter) = 0;
  /// Called even if the pass threw, or begin_pass() never ran.
  virtual void end_pass(PassEntry& entry) = 0;
  /// Called when a backward pass that mezzo did not start gives the parameter a gradient.
  virtual void on_foreign_gradient(const at::Tensor& parameter) = 0;
  /// Adds the gradient to `owed` if it may need a reduction before it is used.
  virtual void hand_over_owed(const at::Tensor& parameter, OwedGradients& owed) = 0;
  /// Called after that reduction.
  virtual void note_reduced(const at::Tensor& /*parameter*/) {}

  /// Whether each rank has all the values that the program sees, and writes them on its own.
  virtual bool is_full_here(const at::Tensor& /*parameter*/) const { return true; }
  /// Called at the start of each backward pass.
  virtual void count_pass() {}

  /// The block to gather after an update, if there is one.
  virtual std::shared_ptr<WeightBlock> block() const { return nullptr; }

 protected:
  explicit DistributedStorage(Context& context)
      : params::ParamStorage(context.masters), context_(static_cast<Context&>(context.root())) {}

  /// The root context, since a parameter may outlive its engine.
  Context& context_;
};

/// `state` must belong to a distributed parameter.
inline DistributedStorage& distributed_storage(const params::ParamState& state) {
  return static_cast<DistributedStorage&>(*state.storage);
}

}  // namespace mezzo::detail::zero
