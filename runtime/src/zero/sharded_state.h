#pragma once

#include "zero/gather.h"
#include "zero/partition.h"
#include "zero/sharded_tensor.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {

class Context;

/// fp32 values with a parameter's shape, such as a moment. Its stand-in takes the whole tensor's
/// place in the program's own optimizer, so the program can still read, change and save its state.
class ShardedState : public ShardedTensor {
 public:
  ShardedState(Context& context, const at::Tensor& parameter, at::Tensor shard);

  /// `slice` is this rank's, or undefined for zeros.
  static at::Tensor proxy_for(Context& context, const at::Tensor& parameter,
                              const WeightShard& of_weights, const at::Tensor& shard);

  /// This rank's slice of `tensor`, beside the master. An ordinary tensor, as from a load or from
  /// the program, is replaced by a stand-in first. All ranks must call it alike.
  static const at::Tensor& shard_of(Context& context, at::Tensor& tensor,
                                    const at::Tensor& parameter, const WeightShard& of_weights);

  std::vector<GatherItem> pieces(const at::Tensor& full) const override {
    return {{partition_, shard_, full}};
  }

 private:
  void keep_writes() override { shard_.copy_(partition_.own_shard(unsharded_.memory())); }

  Partition partition_;
  at::Tensor shard_;
};

}  // namespace mezzo::detail::zero
