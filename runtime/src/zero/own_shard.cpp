#include "zero/own_shard.h"

#include <ATen/ops/empty.h>

#include "zero/context.h"
#include "zero/sharded_tensor.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {
namespace {

at::Tensor shard_behind(Context& context, const at::Tensor& tensor) {
  const std::shared_ptr<ShardedTensor> sharded = context.sharded_tensors.behind(tensor);
  if (!sharded || !tensor.is_non_overlapping_and_dense()) return {};
  // It has no memory. Each item's view of it only tells where in a block that item lies.
  const at::Tensor ruler = at::empty({int64_t{1} << 48}, tensor.options().device(c10::kMeta));
  for (const GatherItem& item : sharded->gather_items(ruler)) {
    if (item.full.storage_offset() == tensor.storage_offset() &&
        item.partition.size() == tensor.numel() &&
        item.shard.scalar_type() == tensor.scalar_type()) {
      return item.shard.narrow(0, 0, item.partition.own_count());
    }
  }
  return {};
}

}  // namespace

at::Tensor own_shard_of(Context& context, const at::Tensor& tensor, const at::Tensor& rounded) {
  at::Tensor shard = shard_behind(context, tensor);
  if (!shard.defined() || !rounded.defined()) return shard;
  const at::Tensor held = shard_behind(context, rounded);
  return held.defined() ? with_writes(shard, held, held.scalar_type()) : at::Tensor();
}

}  // namespace mezzo::detail::zero
