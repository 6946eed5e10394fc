#pragma once

#include "zero/gather.h"
#include "zero/partition.h"
#include "zero/sharded_tensor.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {

class Context;

/// Sharded fp32 values with a parameter's shape, such as one of Adam's moments. A proxy replaces
/// the full tensor in the program's optimizer, so the program can still read, change and save it.
class ShardedState : public ShardedTensor {
 public:
  ShardedState(Context& context, const at::Tensor& parameter, at::Tensor shard);

  /// Makes a ShardedState and returns its proxy. `shard` is this rank's, or undefined for zeros.
  static at::Tensor proxy_for(Context& context, const at::Tensor& parameter,
                              const WeightShard& of_weights, const at::Tensor& shard);

  /// This rank's shard of `tensor`, on the master's device. If `tensor` is an ordinary one, as
  /// after a load, it is first replaced by a proxy. All ranks must make the same calls.
  static const at::Tensor& shard_of(Context& context, at::Tensor& tensor,
                                    const at::Tensor& parameter, const WeightShard& of_weights);

  std::vector<GatherItem> gather_items(const at::Tensor& full) const override {
    return {{partition_, shard_, full}};
  }

 private:
  void keep_writes() override { shard_.copy_(partition_.own_shard(unsharded_.memory())); }

  Partition partition_;
  at::Tensor shard_;
};

}  // namespace mezzo::detail::zero
