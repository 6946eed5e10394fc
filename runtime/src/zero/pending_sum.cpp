#include "zero/pending_sum.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <utility>

#include "zero/context.h"

namespace mezzo::detail::zero {

PendingSum::PendingSum(Context& context, const at::Tensor& parameter,
                       std::weak_ptr<const params::GradientParts> parts)
    : ShardedTensor(context, {parameter.numel(), c10::kFloat, parameter.device(), "this gradient"},
                    Partition(context.job, parameter.numel()).padded_size()),
      partition_(context.job, parameter.numel()),
      parts_(std::move(parts)) {}

std::vector<GatherItem> PendingSum::gather_items(const at::Tensor& full) const {
  const params::ScaledValues shard = parts_.lock()->shard;
  if (shard.values.defined()) return {{partition_, shard.true_values(), full}};
  return {{partition_, at::zeros({partition_.own_count()}, unsharded_.options()), full}};
}

std::vector<GatherItem> PendingSum::items_to_serve(distributed::Backend& backend,
                                                   const at::Tensor& full) const {
  std::vector<GatherItem> items = gather_items(full);
  const std::shared_ptr<const params::GradientParts> parts = parts_.lock();
  if (!parts->has_local) return items;

  const at::TensorOptions options = unsharded_.options().device(context_.communication.device());
  const at::Tensor rows = at::zeros({partition_.padded_size()}, options);
  if (parts->local.values.defined())
    rows.narrow(0, 0, partition_.size()).copy_(parts->local.true_values());
  const at::Tensor terms = at::empty({backend.terms(), partition_.stride()}, options);
  backend.reduce_scatter(rows, terms, rows.numel());
  at::Tensor& shard = items.front().shard;
  const at::Tensor sum = terms.sum(0).narrow(0, 0, partition_.own_count());
  shard = shard.to(options).add(sum, 1.0 / partition_.ranks());
  return items;
}

}  // namespace mezzo::detail::zero
