// The weights of sharded parameters.
//
// Note [Rounded blocks]
// In a 16-bit run a block of matrices is kept and gathered in 16 bits. Unless the program has asked
// for 16-bit weights, it never sees that block. Its parameter is a proxy for the fp32
// ShardedMaster, and only products and look-ups read the block. Each other op gathers the master,
// so a parameter that meets such ops at every step is placed again, in an fp32 block.
#pragma once

#include <deque>

#include "config/config.h"
#include "distributed/communication_thread.h"
#include "zero/gather.h"
#include "zero/offload.h"
#include "zero/partition.h"
#include "zero/sharded_tensor.h"

namespace mezzo::detail::zero {

class Context;

/// `masters`, except where the program has written `held`, which then differs from their rounding.
at::Tensor with_writes(const at::Tensor& masters, const at::Tensor& held,
                       c10::ScalarType rounded_type);

/// This rank's shard of one parameter.
struct WeightShard {
  Partition partition;
  /// Where the parameter starts in its block.
  int64_t offset = 0;
  /// The shard in the block's type. Writes to the block land here. See Note [Masters].
  at::Tensor held;
  /// The fp32 shard, on the optimizer state's device. For fp32 weights it is `held` or `staged`.
  /// Undefined while the weight is frozen and `held` has its exact values.
  at::Tensor master;
  /// A copy of `held` on the master's device, if only one of the two is offloaded.
  at::Tensor staged;
  c10::Device master_device = c10::kCPU;

  /// The master, with the program's writes.
  at::Tensor precise_values() const;
  /// Makes the master if there is none.
  const at::Tensor& writable_master();
};

/// All parameters of one storage, such as tied ones or cuDNN's flat RNN weights, which are gathered
/// as one tensor. A *resident* block is always unsharded, as at stages 1 and 2.
class WeightBlock : public ShardedTensor {
 public:
  struct Span {
    int64_t offset;
    int64_t size;
    /// This rank's fp32 shard.
    at::Tensor values;
    bool is_frozen;
  };

  struct Form {
    at::TensorOptions type_and_device;
    bool is_resident;
    bool is_pinned;
    /// See Note [Rounded blocks].
    bool is_hidden;
    /// As in ParamState.
    uint64_t layer;
  };

  /// `spans` are in order and do not overlap. A resident block uses `memory` if that is defined,
  /// and needs refresh() before its first use.
  WeightBlock(Context& context, const std::vector<Span>& spans, const Form& form,
              const config::Zero& options, at::Tensor memory);

  const config::Zero& options() const { return options_; }
  bool is_resident() const { return is_resident_; }
  uint64_t layer() const { return layer_; }
  /// Where the masters, gradients and optimizer state live.
  const Home& optimizer_home() const { return optimizer_home_; }
  WeightShard& shard(size_t span) { return shards_.at(span); }
  int64_t elements_gathered_on_use() const override { return is_resident_ ? 0 : unsharded_.size(); }

  /// Sets one parameter from `flat`, its full fp32 values.
  void assign(WeightShard& shard, const at::Tensor& flat);
  /// Takes into the shards what the program has written through a pointer.
  void keep_writes() override;
  /// Waits for a gather into its memory, which also reads its shards.
  void wait_for_arrival();
  /// Starts to all-gather the resident ones among `blocks`, after their shards have changed. Each
  /// is waited for when it is next used.
  static void refresh(Context& context, const std::vector<std::shared_ptr<WeightBlock>>& blocks);

  // These are for Residency.
  bool is_gathered() const { return unsharded_.memory().defined(); }
  /// Starts one collective for all of `blocks`.
  static void start_gathering(const std::vector<std::shared_ptr<WeightBlock>>& blocks);
  /// Reshards the block. Returns false, and does nothing, if an op is using it.
  bool drop();

  std::vector<GatherItem> gather_items(const at::Tensor& full) const override;

 private:
  static void refresh_together(const std::vector<WeightBlock*>& blocks);

  void unshard(Use use) override;
  void done_with_op() override;
  bool is_full_on_each_rank() const override { return is_resident_; }
  bool holds_weights() const override { return true; }
  bool can_be_pinned() const override { return !is_hidden_; }

  config::Zero options_;
  bool is_hidden_;
  bool is_resident_;
  uint64_t layer_;
  Home optimizer_home_;
  std::deque<WeightShard> shards_;
  /// Set after a write, so that the block is resharded when the op ends.
  bool is_stale_ = false;
  /// Other blocks may be in the same collective.
  std::shared_ptr<distributed::Work> arrival_;
};

/// The fp32 values of a parameter whose block is 16-bit.
class ShardedMaster : public ShardedTensor {
 public:
  /// With `hides_block`, this is what the program's parameter is a proxy for.
  ShardedMaster(Context& context, std::shared_ptr<WeightBlock> block, WeightShard& shard,
                bool hides_block);

  bool hides_block() const { return hides_block_; }
  /// Call it once for each backward pass.
  void count_pass() { passes_read_ = std::exchange(was_read_, false) ? passes_read_ + 1 : 0; }
  /// Whether it would be cheaper to have the parameter in an fp32 block.
  bool is_read_often() const { return hides_block_ && (is_in_graph_ || passes_read_ > 2); }

  at::Tensor rounded() override;
  void retire() override {
    ShardedTensor::retire();
    rounded_.reset();
  }
  void keep_writes() override { block_->assign(shard_, unsharded_.memory()); }
  std::vector<GatherItem> gather_items(const at::Tensor& full) const override;

 private:
  void unshard(Use use) override;
  bool holds_weights() const override { return true; }
  /// Otherwise the program could write to both this and the block, unseen.
  bool can_be_pinned() const override { return hides_block_; }

  std::shared_ptr<WeightBlock> block_;
  WeightShard& shard_;
  bool hides_block_;
  /// A proxy for all of the block, if that is hidden.
  at::Tensor rounded_;
  bool was_read_ = false;
  bool is_in_graph_ = false;
  int passes_read_ = 0;
};

}  // namespace mezzo::detail::zero
