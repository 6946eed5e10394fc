#include "zero/weight_block.h"

#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "distributed/backend.h"
#include "distributed/request.h"
#include "zero/context.h"
#include "zero/unsharded_storage.h"

namespace mezzo::detail::zero {
namespace {

UnshardedStorage storage_for(const WeightBlock::Span& last, at::TensorOptions options) {
  return {last.offset + last.size, options.dtype().toScalarType(), options.device(),
          "this parameter"};
}

}  // namespace

at::Tensor with_writes(const at::Tensor& masters, const at::Tensor& held,
                       c10::ScalarType rounded_type) {
  const at::Tensor written = held.to(masters.device());
  return at::where(written.eq(masters.to(rounded_type)), masters, written);
}

at::Tensor WeightShard::precise_values() const {
  return held.scalar_type() == c10::kFloat ? held : with_writes(master, held, held.scalar_type());
}

WeightBlock::WeightBlock(Context& context, const std::vector<Span>& spans,
                         at::TensorOptions type_and_device, const config::Zero& options,
                         bool is_resident, at::Tensor memory)
    : ShardedTensor(context, storage_for(spans.back(), type_and_device),
                    spans.back().offset + Partition(context.job, spans.back().size).padded_size()),
      options_(options),
      is_resident_(is_resident),
      optimizer_home_(
          Home::of(type_and_device.device(), options.offloads_optimizer, options.pins_memory)) {
  const c10::ScalarType type = type_and_device.dtype().toScalarType();
  const Home home = Home::of(type_and_device.device(), options.offloads_parameters && !is_resident,
                             options.pins_memory);
  if (is_resident) {
    unsharded_.unshard(memory.defined() ? std::move(memory)
                                        : at::zeros({padded_size()}, type_and_device));
    unsharded_.allow_pointers(true);
  }
  // Only what crosses to the GPU gains from being pinned.
  const Home master_home{optimizer_home_.device};
  for (const Span& span : spans) {
    WeightShard& shard = shards_.emplace_back(
        WeightShard{Partition(context.job, span.size), span.offset, {}, {}, {}});
    shard.held = is_resident ? shard.partition.own_shard(unsharded_.memory().slice(0, span.offset))
                                   .copy_(span.values)
                             : home.copy_of(span.values, type);
    const bool is_apart = home.is_offloaded != optimizer_home_.is_offloaded;
    if (is_apart) shard.staged = optimizer_home_.copy_of(shard.held, type);
    shard.master = type != c10::kFloat ? master_home.copy_of(span.values, c10::kFloat)
                   : is_apart          ? shard.staged
                                       : shard.held;
  }
}

std::vector<GatherItem> WeightBlock::gather_items(const at::Tensor& full) const {
  std::vector<GatherItem> items;
  for (const WeightShard& shard : shards_) {
    // Only the last parameter has room after it for its padding.
    const int64_t end =
        &shard == &shards_.back() ? INT64_MAX : shard.offset + shard.partition.size();
    items.push_back(
        {shard.partition, shard.held, full.defined() ? full.slice(0, shard.offset, end) : full});
  }
  return items;
}

void WeightBlock::assign(WeightShard& shard, const at::Tensor& flat) {
  const std::lock_guard lock(context_.unshard_mutex);
  arrival_.wait();
  if (is_gathered()) {
    unsharded_.admit_current_stream();
    const int64_t size = shard.partition.size();
    unsharded_.memory().narrow(0, shard.offset, size).copy_(flat.narrow(0, 0, size));
  }
  shard.master.copy_(shard.partition.own_shard(flat));
  shard.held.copy_(shard.master);
}

void WeightBlock::refresh(Context& context,
                          const std::vector<std::shared_ptr<WeightBlock>>& blocks) {
  std::vector<GatherItem> items;
  uint64_t key = 0;
  int64_t bucket_size = 0;
  for (const std::shared_ptr<WeightBlock>& block : blocks) {
    if (!block->is_resident_) continue;
    for (GatherItem& item : block->gather_items(block->unsharded_.memory()))
      items.push_back(std::move(item));
    key = distributed::digest(key, static_cast<int64_t>(block->number()));
    bucket_size = block->options_.gather_bucket;
  }
  if (items.empty()) return;
  const auto collective = [&](distributed::Backend& backend) {
    gather(context, backend, items, bucket_size);
  };
  context.communication.submit("gathers updated weights", key, collective).wait();
}

void WeightBlock::start_gathering() {
  unsharded_.unshard(new_memory());
  arrival_ = context_.communication.read(number(), unsharded_.memory());
}

bool WeightBlock::drop() {
  if (is_in_use()) return false;
  arrival_.wait();
  unsharded_.reshard();
  return true;
}

void WeightBlock::unshard(bool builds_graph) {
  if (is_resident_) return;
  context_.residency.use(std::static_pointer_cast<WeightBlock>(shared_from_this()), builds_graph);
  arrival_.wait();
}

void WeightBlock::done_with_op() {
  if (std::exchange(is_stale_, false)) context_.residency.drop(*this);
}

void WeightBlock::keep_writes() {
  if (is_resident_) return;
  for (const WeightShard& shard : shards_) {
    shard.held.copy_(shard.partition.own_shard(unsharded_.memory().slice(0, shard.offset)));
  }
  is_stale_ = true;
}

ShardedMaster::ShardedMaster(Context& context, std::shared_ptr<WeightBlock> block,
                             WeightShard& shard)
    : ShardedTensor(context,
                    {shard.partition.size(), c10::kFloat, block->unsharded().options().device(),
                     "this parameter's fp32 master"},
                    shard.partition.padded_size()),
      block_(std::move(block)),
      shard_(shard) {}

// Ranks write to a resident block without synchronizing, so they send their plain masters, and the
// reader merges in only its own writes.
std::vector<GatherItem> ShardedMaster::gather_items(const at::Tensor& full) const {
  return {
      {shard_.partition, block_->is_resident() ? shard_.master : shard_.precise_values(), full}};
}

void ShardedMaster::unshard(bool builds_graph) {
  if (unsharded_.memory().defined()) return;
  ShardedTensor::unshard(builds_graph);
  if (!block_->is_resident()) return;
  const at::Tensor masters = unsharded_.memory().narrow(0, 0, unsharded_.size());
  const at::Tensor held = block_->unsharded().memory().narrow(0, shard_.offset, unsharded_.size());
  masters.copy_(with_writes(masters, held, held.scalar_type()));
}

}  // namespace mezzo::detail::zero
