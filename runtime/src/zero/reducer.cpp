#include "zero/reducer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "autocast/fusion/weight_gradient.h"
#include "distributed/backend.h"
#include "distributed/request.h"
#include "env/backends.h"
#include "torch_compat/views.h"
#include "zero/context.h"
#include "zero/partition.h"
#include "zero/spare_buffers.h"

namespace mezzo::detail::zero {
namespace {

/// More buckets in flight would only hold more memory.
constexpr size_t kBucketsUnderWay = 2;

/// Gradients are divided before they are sent, so that a 16-bit sum cannot overflow where the mean
/// would not. The divisor is a power of two, which is exact, and `to_mean_` corrects the sum.
float early_divisor(Context& context) {
  return std::exp2(std::ceil(std::log2(static_cast<float>(context.job.world_size()))));
}

kernels::Factor factor_in(const at::Tensor& scalar) {
  return {scalar.defined() ? scalar.const_data_ptr<float>() : nullptr};
}

/// A reduce-scatter and then a gather, which is also how NCCL's own ring does it.
void all_reduce(Context& context, distributed::Backend& backend, const at::Tensor& rows,
                const at::Tensor& terms, const at::Tensor& to_mean, int64_t elements) {
  const int64_t row = rows.numel() / context.job.world_size();
  backend.reduce_scatter(rows, terms, elements);
  const kernels::Dtype type = env::kernel_type(rows.scalar_type());
  env::Kernels(rows.device())
      ->accumulate(
          {{terms.const_data_ptr(), compat::address_in(rows, context.job.rank() * row), row}}, type,
          type, {backend.terms(), row, factor_in(to_mean), /*adds=*/false});
  backend.all_gather(rows, elements);
}

}  // namespace

Reducer::Reducer(Context& context, std::vector<ReducedGradient> reductions, at::Tensor factor)
    : context_(context),
      reductions_(std::move(reductions)),
      places_(reductions_.size()),
      factor_(std::move(factor)) {
  if (factor_.defined()) factor_ = factor_.to(context.communication.device());
  to_true_mean_ = factor_;
  if (const float rest = early_divisor(context) / static_cast<float>(context.job.world_size());
      rest != 1) {
    to_mean_ =
        at::full({}, rest, at::TensorOptions(c10::kFloat).device(context.communication.device()));
    to_true_mean_ = factor_.defined() ? factor_ * to_mean_ : to_mean_;
  }
  plan_buckets();
}

void Reducer::plan_buckets() {
  std::map<std::pair<c10::ScalarType, bool>, size_t> open;
  for (size_t i = 0; i < reductions_.size(); ++i) {
    const ReducedGradient& reduction = reductions_[i];
    const Partition partition(context_.job, reduction.size);
    auto [last, is_new] = open.try_emplace({reduction.type, reduction.gradient != nullptr});
    const auto is_full = [&](const Bucket& bucket) {
      const bool is_in_layer =
          reduction.layer && reduction.layer == reductions_[bucket.indices.back()].layer;
      return !is_in_layer && bucket.row * context_.job.world_size() + partition.padded_size() >
                                 reduction.bucket_size;
    };
    if (is_new || is_full(buckets_[last->second])) {
      last->second = buckets_.size();
      buckets_.emplace_back();
    }
    Bucket& bucket = buckets_[last->second];
    bucket.indices.push_back(i);
    bucket.elements += partition.padded_size();
    places_[i].column =
        std::exchange(bucket.row, bucket.row + Partition::aligned(partition.stride()));
  }
  std::sort(buckets_.begin(), buckets_.end(),
            [](const Bucket& a, const Bucket& b) { return a.indices.back() < b.indices.back(); });
  for (size_t i = 0; i < buckets_.size(); ++i) {
    buckets_[i].missing = buckets_[i].indices.size();
    for (const size_t index : buckets_[i].indices) places_[index].bucket = i;
  }
}

void Reducer::offer(size_t index, const at::Tensor& flat) {
  const c10::Device device = context_.communication.device();
  Place& place = places_[index];
  Bucket& bucket = buckets_[place.bucket];
  const c10::ScalarType type = reductions_[index].type;
  if (!bucket.rows.defined()) {
    bucket.rows = spare_buffer(context_, bucket.row * context_.job.world_size(),
                               at::TensorOptions(type).device(device));
  }
  const at::Tensor source =
      flat.defined() ? autocast::gradient_to_send(flat, type).to(device) : flat;
  const Partition partition(context_.job, reductions_[index].size);
  std::vector<kernels::CopyItem> items;
  for (int rank = 0; rank < partition.ranks(); ++rank) {
    const int64_t start = rank * bucket.row + place.column, count = partition.count(rank);
    items.push_back({compat::address_in(source, partition.begin(rank)),
                     compat::address_in(bucket.rows, start), count});
    if (const int64_t padding = Partition::aligned(partition.stride()) - count; padding > 0)
      items.push_back({nullptr, compat::address_in(bucket.rows, start + count), padding});
  }
  env::Kernels(device)->pack(items,
                             env::kernel_type(source.defined() ? source.scalar_type() : type),
                             env::kernel_type(type), 1 / early_divisor(context_));
  if (!reductions_[index].gradient) place.full = flat;
  --bucket.missing;
  while (sent_ < buckets_.size() && buckets_[sent_].missing == 0) {
    receive_until(sent_ + 1 - std::min(sent_ + 1, kBucketsUnderWay));
    Bucket& full = buckets_[sent_++];
    send(full);
    if (!reductions_[full.indices.front()].overlaps) receive_until(sent_);
  }
}

void Reducer::send(Bucket& bucket) {
  bucket.terms =
      spare_buffer(context_, bucket.row * context_.communication.terms(), bucket.rows.options());
  const bool is_replicated = reductions_[bucket.indices.front()].gradient == nullptr;
  uint64_t key = distributed::digest(bucket.row, static_cast<int64_t>(bucket.rows.scalar_type()));
  for (const size_t i : bucket.indices)
    key = distributed::digest(key, static_cast<int64_t>(reductions_[i].number));
  bucket.work = context_.communication.submit(
      "averages gradients", key,
      [&context = context_, is_replicated, rows = bucket.rows, terms = bucket.terms,
       to_mean = to_mean_, elements = bucket.elements](distributed::Backend& backend) {
        is_replicated ? all_reduce(context, backend, rows, terms, to_mean, elements)
                      : backend.reduce_scatter(rows, terms, elements);
      });
}

void Reducer::receive_until(size_t end) {
  for (; received_ < end; ++received_) {
    Bucket& bucket = buckets_[received_];
    bucket.work.wait();
    if (reductions_[bucket.indices.front()].gradient) {
      bucket.rows.reset();
      accumulate_shards(bucket);
    } else {
      unpack_replicated(bucket);
    }
    bucket.rows.reset();
    bucket.terms.reset();
  }
}

void Reducer::unpack_replicated(const Bucket& bucket) const {
  const c10::Device device = bucket.rows.device();
  std::vector<kernels::CopyItem> items;
  std::vector<std::pair<at::Tensor, at::Tensor>> elsewhere;
  for (const size_t i : bucket.indices) {
    at::Tensor flat = places_[i].full;
    autocast::discard_gradient(flat);
    if (flat.device() != device) {
      elsewhere.emplace_back(flat, at::empty({flat.numel()}, flat.options().device(device)));
      flat = elsewhere.back().second;
    }
    const Partition partition(context_.job, reductions_[i].size);
    for (int rank = 0; rank < partition.ranks(); ++rank) {
      items.push_back({compat::address_in(bucket.rows, rank * bucket.row + places_[i].column),
                       compat::address_in(flat, partition.begin(rank)), partition.count(rank)});
    }
  }
  env::Kernels(device)->cast(items, env::kernel_type(bucket.rows.scalar_type()),
                             kernels::Dtype::fp32);
  for (const auto& [target, source] : elsewhere) target.copy_(source);
}

void Reducer::accumulate_shards(const Bucket& bucket) {
  finish_offloading();
  const c10::Device device = bucket.terms.device();
  std::vector<kernels::CopyItem> narrow, wide, added;
  for (const size_t i : bucket.indices) {
    const ReducedGradient& reduction = reductions_[i];
    ShardedGradient& gradient = *reduction.gradient;
    params::ScaledValues& shard = gradient.parts.shard;
    const int64_t count = gradient.partition.own_count();
    const void* terms = compat::address_in(bucket.terms, places_[i].column);
    const bool goes_elsewhere = gradient.home.is_offloaded || gradient.home.device != device;
    if (shard.values.defined() && !goes_elsewhere) {
      shard.widen();
      added.push_back({terms, shard.values.data_ptr(), count});
      continue;
    }
    const c10::ScalarType type = reduction.may_stay_narrow ? reduction.type : c10::kFloat;
    const auto new_shard = [&](at::TensorOptions options) {
      return reduction.recycles_shard ? spare_buffer(context_, count, options)
                                      : at::empty({count}, options);
    };
    const at::Tensor values = new_shard(bucket.terms.options().dtype(type));
    (reduction.may_stay_narrow ? narrow : wide).push_back({terms, values.data_ptr(), count});
    const at::Tensor factor =
        reduction.may_stay_narrow ? factor_on(gradient.home.device) : at::Tensor();
    if (goes_elsewhere) {
      offloaded_.emplace_back(&gradient,
                              params::ScaledValues{new_shard(gradient.home.options(type)), factor});
      offloading_.add(offloaded_.back().second.values, values);
    } else {
      shard = {values, factor};
    }
  }
  const env::Kernels kernels(device);
  const kernels::Dtype type = env::kernel_type(bucket.terms.scalar_type());
  const kernels::Factor factor = factor_in(to_true_mean_);
  const int terms = context_.communication.terms();
  kernels->accumulate(narrow, type, type, {terms, bucket.row, factor_in(to_mean_), false});
  kernels->accumulate(wide, type, kernels::Dtype::fp32, {terms, bucket.row, factor, false});
  kernels->accumulate(added, type, kernels::Dtype::fp32, {terms, bucket.row, factor, true});
  offloading_.start(context_.copy_streams);
}

void Reducer::finish_offloading() {
  offloading_.finish();
  for (auto& [gradient, arrived] : offloaded_) {
    params::ScaledValues& shard = gradient->parts.shard;
    if (shard.values.defined()) {
      shard.add(arrived);
    } else {
      shard = std::move(arrived);
    }
  }
  offloaded_.clear();
}

const at::Tensor& Reducer::factor_on(c10::Device device) {
  if (!factor_.defined() || factor_.device() == device) return factor_;
  if (!factor_elsewhere_.defined()) factor_elsewhere_ = factor_.to(device);
  return factor_elsewhere_;
}

void Reducer::finish() {
  receive_until(buckets_.size());
  finish_offloading();
}

void reduce_local_parts(Context& context, const ShardedGradients& gradients) {
  std::vector<ReducedGradient> reductions;
  for (const std::shared_ptr<ShardedGradient>& gradient : gradients) {
    if (!std::exchange(gradient->parts.has_local, false)) continue;
    // The loss scale has been removed by the time they are sent, so fp16 would underflow.
    const bool is_narrow = gradient->communication_type == kernels::Dtype::bf16;
    reductions.push_back({gradient->number(), gradient->partition.size(),
                          is_narrow ? c10::kBFloat16 : c10::kFloat, gradient->bucket_size, gradient,
                          /*may_stay_narrow=*/false});
    // A pooled buffer would lie idle beside the next full gradient.
    reductions.back().recycles_shard = false;
  }
  if (reductions.empty()) return;
  Reducer reducer(context, reductions, {});
  for (size_t i = 0; i < reductions.size(); ++i) {
    params::ScaledValues local = std::exchange(reductions[i].gradient->parts.local, {});
    local.widen();
    reducer.offer(i, local.values);
  }
  reducer.finish();
}

}  // namespace mezzo::detail::zero
