// The weights of sharded parameters.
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
  /// The shard in the parameter's type. The program's writes land here. See Note [Masters].
  at::Tensor held;
  /// The fp32 shard, on the optimizer state's device. For fp32 weights it is `held` or `staged`.
  at::Tensor master;
  /// A copy of `held` on the master's device, if only one of the two is offloaded.
  at::Tensor staged;

  /// The master, with the program's writes.
  at::Tensor precise_values() const;
};

/// The unit in which weights are gathered: all parameters of one storage, such as tied ones or
/// cuDNN's flat RNN weights. A *resident* block is always unsharded, as at stages 1 and 2.
class WeightBlock : public ShardedTensor {
 public:
  struct Span {
    int64_t offset;
    int64_t size;
    /// This rank's fp32 shard.
    at::Tensor values;
  };

  /// `spans` are in order and do not overlap. A resident block uses `memory` if that is defined,
  /// and needs refresh() before its first use.
  WeightBlock(Context& context, const std::vector<Span>& spans, at::TensorOptions type_and_device,
              const config::Zero& options, bool is_resident, at::Tensor memory);

  const config::Zero& options() const { return options_; }
  bool is_resident() const { return is_resident_; }
  /// Where the masters, gradients and optimizer state live.
  const Home& optimizer_home() const { return optimizer_home_; }
  WeightShard& shard(size_t span) { return shards_.at(span); }
  int64_t elements_gathered_on_use() const override { return is_resident_ ? 0 : unsharded_.size(); }

  bool was_lowered_unasked() const override { return was_lowered_unasked_; }
  void set_lowered_unasked(bool unasked) { was_lowered_unasked_ = unasked; }

  /// Sets one parameter from `flat`, its full fp32 values.
  void assign(WeightShard& shard, const at::Tensor& flat);
  /// All-gathers the resident ones among `blocks`, after their shards have changed.
  static void refresh(Context& context, const std::vector<std::shared_ptr<WeightBlock>>& blocks);

  // These are for Residency.
  bool is_gathered() const { return unsharded_.memory().defined(); }
  void start_gathering();
  /// Reshards the block. Returns false, and does nothing, if an op is using it.
  bool drop();

  std::vector<GatherItem> gather_items(const at::Tensor& full) const override;

 private:
  void unshard(bool builds_graph) override;
  void done_with_op() override;
  void keep_writes() override;
  bool is_full_on_each_rank() const override { return is_resident_; }

  config::Zero options_;
  bool is_resident_;
  bool was_lowered_unasked_ = false;
  Home optimizer_home_;
  std::deque<WeightShard> shards_;
  /// Set after a write, until the block is regathered: other ranks may have written other values.
  bool is_stale_ = false;
  distributed::Work arrival_;
};

/// The fp32 values of a 16-bit parameter, for mezzo::weight and for files.
class ShardedMaster : public ShardedTensor {
 public:
  ShardedMaster(Context& context, std::shared_ptr<WeightBlock> block, WeightShard& shard);

  std::vector<GatherItem> gather_items(const at::Tensor& full) const override;

 private:
  void unshard(bool builds_graph) override;
  void keep_writes() override { block_->assign(shard_, unsharded_.memory()); }

  std::shared_ptr<WeightBlock> block_;
  WeightShard& shard_;
};

}  // namespace mezzo::detail::zero
