#include "zero/sharded_gradient.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "distributed/collectives.h"
#include "distributed/request.h"
#include "env/backends.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "zero/context.h"
#include "zero/reducer.h"

namespace mezzo::detail::zero {
namespace {

/// Shards that one launch can measure.
struct ShardGroup {
  const params::ScaledValues* first;
  std::vector<kernels::GradientItem> items = {};
  std::vector<size_t> indices = {};
};

at::Tensor square_sums_of(const ShardGroup& group) {
  const at::Tensor& values = group.first->values;
  at::Tensor sums =
      at::empty({static_cast<int64_t>(group.items.size())}, values.options().dtype(c10::kDouble));
  env::Kernels(values.device())
      ->square_sums(group.items, env::kernel_type(values.scalar_type()), sums.data_ptr<double>());
  const at::Tensor& factor = group.first->factor;
  return factor.defined() ? sums.mul_(factor.to(c10::kDouble).square()) : sums;
}

}  // namespace

ShardedGradient::ShardedGradient(Context& context, const at::Tensor& parameter,
                                 const config::Zero& zero, Home own_home)
    : ShardedTensor(context, {parameter.numel(), c10::kFloat, parameter.device(), "this gradient"},
                    Partition(context.job, parameter.numel()).padded_size()),
      partition(context.job, parameter.numel()),
      home(own_home),
      bucket_size(zero.reduce_bucket),
      communication_type(zero.communication_type) {}

std::shared_ptr<ShardedGradient> ShardedGradient::give(Context& context,
                                                       const at::Tensor& parameter,
                                                       const config::Zero& zero, Home own_home,
                                                       params::GradientParts parts) {
  auto gradient = context.sharded_tensors.make<ShardedGradient>(parameter, zero, own_home);
  gradient->parts = std::move(parts);
  parameter.mutable_grad() = gradient->unsharded().proxy(parameter);
  return gradient;
}

void ShardedGradient::apply_zeroing() {
  if (std::exchange(was_zeroed_, false)) parts = {};
}

params::ScaledValues& ShardedGradient::filled_shard() {
  if (!parts.shard.values.defined()) {
    parts.shard = {home.empty(partition.own_count(), c10::kFloat).zero_(), {}};
  }
  return parts.shard;
}

void ShardedGradient::clamp(double limit) {
  replace_shard(filled_shard().true_values().clamp_(-limit, limit));
}

std::vector<GatherItem> ShardedGradient::gather_items(const at::Tensor& full) const {
  if (parts.shard.values.defined()) return {{partition, parts.shard.true_values(), full}};
  return {{partition, at::zeros({partition.own_count()}, unsharded_.options()), full}};
}

void ShardedGradient::unshard(Use use) {
  if (unsharded_.memory().defined()) return;
  if (was_zeroed_) return unsharded_.unshard(new_memory().zero_());
  reduce_local_parts(context_, {std::static_pointer_cast<ShardedGradient>(shared_from_this())});
  ShardedTensor::unshard(use);
  if (const at::Tensor factor = context_.early_clip.pending_factor(*this); factor.defined())
    unsharded_.memory().mul_(factor.to(unsharded_.memory().device()));
}

void ShardedGradient::keep_writes() {
  context_.early_clip.finish();
  apply_zeroing();
  replace_shard(partition.own_shard(unsharded_.memory()).to(home.device));
}

void ShardedGradient::replace_shard(const at::Tensor& values) {
  const at::Tensor old = filled_shard().true_values();
  parts.shard = {at::where(old.isfinite(), values, old), {}};
}

std::shared_ptr<ShardedGradient> sharded_gradient_of(Context& context,
                                                     const at::Tensor& parameter) {
  if (!parameter.defined() || !compat::is_proxy(parameter.grad())) return nullptr;
  return context.sharded_tensors.full_behind<ShardedGradient>(parameter.grad(), parameter);
}

Norms norms_of(Context& context, const ShardedGradients& gradients, c10::Device device) {
  const compat::PlainOps plain;
  if (auto known = context.early_clip.find(gradients, device)) return std::move(*known);
  std::vector<ShardGroup> groups;
  for (size_t i = 0; i < gradients.size(); ++i) {
    const params::ScaledValues& shard = gradients[i]->filled_shard();
    const auto alike = std::find_if(groups.rbegin(), groups.rend(), [&](const ShardGroup& group) {
      return group.first->is_like(shard);
    });
    ShardGroup& group = alike != groups.rend() ? *alike : groups.emplace_back(ShardGroup{&shard});
    group.items.push_back({shard.values.const_data_ptr(), nullptr, shard.values.numel()});
    group.indices.push_back(i);
  }
  Norms norms{{}, std::vector<int64_t>(gradients.size())};
  std::vector<at::Tensor> sums;
  int64_t position = 0;
  uint64_t key = 0;
  for (const ShardGroup& group : groups) {
    sums.push_back(square_sums_of(group).to(device));
    for (const size_t i : group.indices) norms.positions[i] = position++;
  }
  for (const auto& gradient : gradients) key = distributed::digest(key, gradient->partition.size());
  const at::Tensor all =
      distributed::tensors_of_ranks(context, "takes the norm of gradients", at::cat(sums), key);
  norms.values = all.sum(0).sqrt().to(c10::kFloat);
  return norms;
}

at::Tensor& ShardedBatch::add(const at::Tensor& leaf, at::Tensor& gradient) {
  std::shared_ptr<ShardedGradient> sharded = sharded_gradient_of(context_, leaf);
  if (!sharded) return gradient;
  gradients_.push_back(std::move(sharded));
  return stand_ins_.emplace_back();
}

void ShardedBatch::measure() {
  if (gradients_.empty()) return;
  const Norms norms = norms_of(context_, gradients_, device_);
  const compat::PlainOps plain;
  // A copy, since a clip multiplies the stand-ins too.
  const at::Tensor values = norms.values.clone();
  auto position = norms.positions.begin();
  for (at::Tensor& stand_in : stand_ins_) stand_in = values[*position++];
}

void ShardedBatch::multiply(const at::Tensor& factor) const {
  if (context_.params.has_distributed()) context_.early_clip.multiply(gradients_, factor);
}

}  // namespace mezzo::detail::zero
