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

/// `masters`, apart from the elements that the program has since written to `held`.
at::Tensor with_writes(const at::Tensor& masters, const at::Tensor& held,
                       c10::ScalarType rounded_type);

/// This rank's slice of one parameter.
struct WeightShard {
  Partition partition;
  /// Where the parameter starts in its block.
  int64_t offset = 0;
  /// In the parameter's type. The program's writes land here. See Note [Masters].
  at::Tensor held;
  /// fp32, and beside the optimizer's state. It is `held` itself where it can be.
  at::Tensor master;
  /// A copy of `held` beside the master, if only one of the two is offloaded.
  at::Tensor staged;

  /// The master, with the program's writes.
  at::Tensor precise_values() const;
};

/// Parameters that share a storage, as tied ones and cuDNN's flat RNN weights do, are gathered
/// together and go on sharing it. A *resident* block is always whole, as at stages 1 and 2.
class WeightBlock : public ShardedTensor {
 public:
  struct Span {
    int64_t offset;
    int64_t size;
    /// This rank's fp32 slice.
    at::Tensor values;
  };

  /// `spans` are in order, and apart. `memory` is optional, and is what a resident block would
  /// otherwise allocate. Such a block needs refresh() before it is used.
  WeightBlock(Context& context, const std::vector<Span>& spans, at::TensorOptions type_and_device,
              const config::Zero& options, bool is_resident, at::Tensor memory);

  const config::Zero& options() const { return options_; }
  bool is_resident() const { return is_resident_; }
  /// That of the masters, gradients and optimizer state.
  const Home& optimizer_home() const { return optimizer_home_; }
  WeightShard& shard(size_t span) { return shards_.at(span); }
  int64_t elements_gathered_on_use() const override { return is_resident_ ? 0 : unsharded_.size(); }

  bool was_lowered_unasked() const override { return was_lowered_unasked_; }
  void set_lowered_unasked(bool unasked) { was_lowered_unasked_ = unasked; }

  /// Gives one parameter new values, from all its fp32 ones.
  void assign(WeightShard& shard, const at::Tensor& flat);
  /// Makes the resident ones among `blocks` whole again, after their slices have changed.
  static void refresh(Context& context, const std::vector<std::shared_ptr<WeightBlock>>& blocks);

  // These are for Residency.
  bool is_gathered() const { return unsharded_.memory().defined(); }
  void start_gathering();
  /// Returns false if an op is using it.
  bool drop();

  std::vector<GatherItem> pieces(const at::Tensor& full) const override;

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
  /// Which slices other ranks have written is not known until it is gathered again.
  bool is_stale_ = false;
  distributed::Work arrival_;
};

/// The fp32 values of a 16-bit parameter, for mezzo::weight and for files.
class ShardedMaster : public ShardedTensor {
 public:
  ShardedMaster(Context& context, std::shared_ptr<WeightBlock> block, WeightShard& shard);

  std::vector<GatherItem> pieces(const at::Tensor& full) const override;

 private:
  void unshard(bool builds_graph) override;
  void keep_writes() override { block_->assign(shard_, unsharded_.memory()); }

  std::shared_ptr<WeightBlock> block_;
  WeightShard& shard_;
};

}  // namespace mezzo::detail::zero
