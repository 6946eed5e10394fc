#include "zero/weight_block.h"

#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "autocast/region.h"
#include "distributed/backend.h"
#include "distributed/request.h"
#include "zero/context.h"
#include "zero/unsharded_storage.h"

namespace mezzo::detail::zero {
namespace {

/// From this many elements, a separate collective costs less than packing into a bucket.
constexpr int64_t kTravelsAloneFrom = 1 << 16;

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
  if (held.scalar_type() == c10::kFloat || !master.defined()) return held.to(c10::kFloat);
  return with_writes(master, held, held.scalar_type());
}

const at::Tensor& WeightShard::writable_master() {
  if (!master.defined()) master = held.to(master_device, c10::kFloat);
  return master;
}

WeightBlock::WeightBlock(Context& context, const std::vector<Span>& spans, const Form& form,
                         const config::Zero& options, at::Tensor memory)
    : ShardedTensor(context, storage_for(spans.back(), form.type_and_device),
                    spans.back().offset + Partition(context.job, spans.back().size).padded_size()),
      options_(options),
      is_hidden_(form.is_hidden),
      is_resident_(form.is_resident),
      layer_(form.layer),
      optimizer_home_(Home::of(form.type_and_device.device(), options.offloads_optimizer,
                               options.pins_memory)) {
  const c10::ScalarType type = form.type_and_device.dtype().toScalarType();
  const Home home = Home::of(form.type_and_device.device(),
                             options.offloads_parameters && !is_resident_, options.pins_memory);
  is_pinned_ = form.is_pinned;
  if (is_resident_) {
    unsharded_.unshard(memory.defined() ? std::move(memory)
                                        : at::zeros({padded_size()}, form.type_and_device));
    unsharded_.allow_pointers(true);
  }
  // Only what crosses to the GPU gains from being pinned.
  const Home master_home{optimizer_home_.device};
  for (const Span& span : spans) {
    WeightShard& shard = shards_.emplace_back(WeightShard{
        Partition(context.job, span.size), span.offset, {}, {}, {}, master_home.device});
    shard.held = is_resident_ ? shard.partition.own_shard(unsharded_.memory().slice(0, span.offset))
                                    .copy_(span.values)
                              : home.copy_of(span.values, type);
    const bool is_apart = home.is_offloaded != optimizer_home_.is_offloaded;
    if (is_apart) shard.staged = optimizer_home_.copy_of(shard.held, type);
    if (type == c10::kFloat) {
      shard.master = is_apart ? shard.staged : shard.held;
    } else if (!span.is_frozen || !shard.held.to(span.values.options()).equal(span.values)) {
      shard.master = master_home.copy_of(span.values, c10::kFloat);
    }
  }
}

std::vector<GatherItem> WeightBlock::gather_items(const at::Tensor& full) const {
  std::vector<GatherItem> items;
  for (const WeightShard& shard : shards_) {
    // Only the last parameter has room after it for its padding.
    const int64_t end =
        &shard == &shards_.back() ? INT64_MAX : shard.offset + shard.partition.size();
    const at::Tensor own =
        is_pinned_ ? shard.partition.own_shard(unsharded_.memory().slice(0, shard.offset))
                   : shard.held;
    items.push_back(
        {shard.partition, own, full.defined() ? full.slice(0, shard.offset, end) : full});
  }
  return items;
}

void WeightBlock::wait_for_arrival() {
  const std::lock_guard lock(context_.unshard_mutex);
  if (const std::shared_ptr<distributed::Work> work = std::exchange(arrival_, nullptr))
    work->wait();
}

void WeightBlock::assign(WeightShard& shard, const at::Tensor& flat) {
  const std::lock_guard lock(context_.unshard_mutex);
  wait_for_arrival();
  if (is_gathered()) {
    unsharded_.admit_current_stream();
    const int64_t size = shard.partition.size();
    unsharded_.memory().narrow(0, shard.offset, size).copy_(flat.narrow(0, 0, size));
  }
  const at::Tensor own = shard.partition.own_shard(flat);
  shard.held.copy_(own);
  if (shard.master.defined() || !shard.held.to(own.options()).equal(own))
    shard.writable_master().copy_(own);
}

void WeightBlock::refresh_together(const std::vector<WeightBlock*>& blocks) {
  if (blocks.empty()) return;
  Context& context = blocks.front()->context_;
  std::vector<GatherItem> items;
  uint64_t key = 0;
  for (WeightBlock* block : blocks) {
    block->wait_for_arrival();
    block->unsharded_.unshard(block->unsharded_.memory());
    for (GatherItem& item : block->gather_items(block->unsharded_.memory()))
      items.push_back(std::move(item));
    key = distributed::digest(key, static_cast<int64_t>(block->number()));
  }
  const auto arrival = std::make_shared<distributed::Work>(context.communication.submit(
      "gathers updated weights", key,
      [&context, items](distributed::Backend& backend) { gather(context, backend, items); }));
  for (WeightBlock* block : blocks) block->arrival_ = arrival;
}

// The small blocks go first, in buckets, since every layer has some. The large ones follow in the
// order of the parameters, which is roughly that of the next forward pass.
void WeightBlock::refresh(Context& context,
                          const std::vector<std::shared_ptr<WeightBlock>>& blocks) {
  if (!context.job.is_distributed()) return;
  const std::lock_guard lock(context.unshard_mutex);
  std::vector<WeightBlock*> bucket, large;
  int64_t elements = 0;
  for (const std::shared_ptr<WeightBlock>& block : blocks) {
    if (!block->is_resident_) continue;
    const int64_t size = block->padded_size();
    if (size >= kTravelsAloneFrom && block->options_.stage < 3) {
      large.push_back(block.get());
      continue;
    }
    if (elements + size > block->options_.gather_bucket) {
      refresh_together(std::exchange(bucket, {}));
      elements = 0;
    }
    bucket.push_back(block.get());
    elements += size;
  }
  refresh_together(bucket);
  for (WeightBlock* block : large) refresh_together({block});
  // mezzo cannot see the program use these.
  for (const std::shared_ptr<WeightBlock>& block : blocks) {
    if (block->is_pinned_) block->wait_for_arrival();
  }
}

void WeightBlock::start_gathering(const std::vector<std::shared_ptr<WeightBlock>>& blocks) {
  std::vector<uint64_t> numbers;
  std::vector<at::Tensor> memories;
  for (const std::shared_ptr<WeightBlock>& block : blocks) {
    numbers.push_back(block->number());
    memories.push_back(block->new_memory());
  }
  const auto arrival =
      std::make_shared<distributed::Work>(blocks.front()->context_.communication.read(
          std::move(numbers), memories, /*may_repeat=*/true));
  for (size_t i = 0; i < blocks.size(); ++i) {
    blocks[i]->unsharded_.unshard(std::move(memories[i]));
    blocks[i]->arrival_ = arrival;
  }
}

bool WeightBlock::drop() {
  if (is_in_use()) return false;
  wait_for_arrival();
  unsharded_.reshard();
  return true;
}

void WeightBlock::unshard(Use use) {
  if (!is_resident_) {
    context_.residency.use(std::static_pointer_cast<WeightBlock>(shared_from_this()),
                           use.builds_graph);
  }
  wait_for_arrival();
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
                             WeightShard& shard, bool hides_block)
    : ShardedTensor(context,
                    {shard.partition.size(), c10::kFloat, block->unsharded().options().device(),
                     "this parameter"},
                    shard.partition.padded_size()),
      block_(std::move(block)),
      shard_(shard),
      hides_block_(hides_block) {
  if (hides_block) rounded_ = block_->unsharded().proxy(shard.held);
}

// The program may have written through a pointer, and the block would not have that.
at::Tensor ShardedMaster::rounded() { return is_pinned_ ? at::Tensor() : rounded_; }

// Ranks write to a resident block without synchronizing, so they send their plain masters, and the
// reader merges in only its own writes.
std::vector<GatherItem> ShardedMaster::gather_items(const at::Tensor& full) const {
  if (is_pinned_)
    return {{shard_.partition, shard_.partition.own_shard(unsharded_.memory()), full}};
  const bool is_plain = shard_.master.defined() && (hides_block_ || block_->is_resident());
  return {{shard_.partition, is_plain ? shard_.master : shard_.precise_values(), full}};
}

void ShardedMaster::unshard(Use use) {
  was_read_ |= use.is_programs;
  is_in_graph_ |= use.is_programs && use.builds_graph && autocast::region_depth() > 0;
  if (unsharded_.memory().defined()) return;
  ShardedTensor::unshard(use);
  if (hides_block_ || !block_->is_resident()) return;
  block_->wait_for_arrival();
  const at::Tensor masters = unsharded_.memory().narrow(0, 0, unsharded_.size());
  const at::Tensor held = block_->unsharded().memory().narrow(0, shard_.offset, unsharded_.size());
  masters.copy_(with_writes(masters, held, held.scalar_type()));
}

}  // namespace mezzo::detail::zero
