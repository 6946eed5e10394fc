#include "zero/sharded_state.h"

#include <ATen/ops/zeros.h>

#include "mezzo/error.h"
#include "params/param_registry.h"
#include "zero/context.h"
#include "zero/layout.h"
#include "zero/offload.h"

namespace mezzo::detail::zero {

ShardedState::ShardedState(Context& context, const at::Tensor& parameter, at::Tensor shard)
    : ShardedTensor(context,
                    {parameter.numel(), c10::kFloat, parameter.device(), "this optimizer state"},
                    Partition(context.job, parameter.numel()).padded_size()),
      partition_(context.job, parameter.numel()),
      shard_(std::move(shard)) {}

at::Tensor ShardedState::proxy_for(Context& context, const at::Tensor& parameter,
                                   const WeightShard& of_weights, const at::Tensor& shard) {
  const Home home{of_weights.master_device};
  const auto sharded = context.sharded_tensors.make<ShardedState>(
      parameter, shard.defined()
                     ? shard
                     : at::zeros({of_weights.partition.own_count()}, home.options(c10::kFloat)));
  return sharded->unsharded().proxy(parameter);
}

const at::Tensor& ShardedState::shard_of(Context& context, at::Tensor& tensor,
                                         const at::Tensor& parameter,
                                         const WeightShard& of_weights) {
  const c10::Device home = of_weights.master_device;
  auto sharded = context.sharded_tensors.full_behind<ShardedState>(tensor, parameter);
  if (!sharded) {
    if (tensor.defined() && tensor.sizes() != parameter.sizes()) {
      throw Error(c10::str("the optimizer's state for ",
                           params::describe_parameter(context, parameter, 0), " has the shape ",
                           tensor.sizes(), ", and the parameter has ", parameter.sizes(),
                           ".\nErase that state, or give it the new shape."));
    }
    at::Tensor shard;
    if (tensor.defined()) {
      const at::Tensor flat = flat_view(in_layout_of(parameter, tensor, tensor.device()));
      shard = Home{home}.copy_of(of_weights.partition.own_shard(flat), c10::kFloat);
    }
    tensor = proxy_for(context, parameter, of_weights, shard);
    sharded = context.sharded_tensors.full_behind<ShardedState>(tensor, parameter);
  }
  if (sharded->shard_.device() != home) sharded->shard_ = sharded->shard_.to(home);
  return sharded->shard_;
}

}  // namespace mezzo::detail::zero
