#include "zero/residency.h"

#include <algorithm>
#include <utility>

#include "distributed/request.h"
#include "torch_compat/autograd_internals.h"
#include "zero/context.h"

namespace mezzo::detail::zero {
namespace {

void remove_block(std::vector<std::shared_ptr<WeightBlock>>& blocks,
                  const std::shared_ptr<WeightBlock>& block) {
  blocks.erase(std::remove(blocks.begin(), blocks.end(), block), blocks.end());
}

}  // namespace

void Residency::use(const std::shared_ptr<WeightBlock>& block, bool builds_graph) {
  if (block.get() == last_used_ && block->is_gathered()) return;
  if (!compat::is_in_backward_pass()) note_read(block->number());
  last_used_ = block.get();
  const config::Zero& options = block->options();
  const bool is_in_backward = compat::is_in_backward_pass();
  if (builds_graph || is_in_backward) {
    trace_.record(
        {block, block->number(), block->layer(), block->unsharded().size(), is_in_backward});
  }
  remove_block(finished_, block);
  remove_block(prefetched_, block);
  drop_each(finished_);

  const std::optional<size_t> found = trace_.find(block->number(), position_);
  if (found == position_ && position_ < prefetched_until_) {
    prefetched_elements_ -= block->unsharded().size();
  } else if (found) {
    drop_each(prefetched_);
    prefetched_until_ = *found + 1;
    prefetched_elements_ = 0;
  }
  add_to_batch(block);
  // If the trace lacks this block, assume its next use is one forward and backward pass away.
  const int64_t distance = found ? trace_.expected()[*found].distance_to_next
                                 : 2 * context_.sharded_tensors.elements_gathered_on_use();
  if (distance > options.reuse_distance || gathered_elements_ > options.max_live) {
    finished_.push_back(block);
  }
  if (found) {
    position_ = *found + 1;
    prefetch(options, builds_graph || is_in_backward);
  }
  flush();
}

void Residency::prefetch(const config::Zero& options, bool backward_follows) {
  const std::vector<UseTrace::Use>& uses = trace_.expected();
  for (; prefetched_until_ < uses.size(); ++prefetched_until_) {
    const UseTrace::Use& use = uses[prefetched_until_];
    const UseTrace::Use& before = uses[prefetched_until_ - 1];
    const bool is_same_layer =
        use.layer == before.layer && use.is_in_backward == before.is_in_backward;
    if (!is_same_layer) flush();
    if (!is_same_layer && prefetched_elements_ >= options.prefetch) return;
    if (use.is_in_backward && !backward_follows) return;
    // This block will first be resharded after an earlier use, so it is too soon to prefetch it.
    if (use.previous && *use.previous + 1 >= position_ &&
        uses[*use.previous].distance_to_next > options.reuse_distance) {
      return;
    }
    if (const std::shared_ptr<WeightBlock> block = use.block.lock();
        block && !block->is_gathered() && !block->is_retired()) {
      if (gathered_elements_ + use.size > options.max_live) return;
      add_to_batch(block);
      prefetched_.push_back(block);
    }
    prefetched_elements_ += use.size;
  }
}

void Residency::add_to_batch(const std::shared_ptr<WeightBlock>& block) {
  if (!gathered_.emplace(block.get(), block).second) return;
  gathered_elements_ += block->unsharded().size();
  batch_.push_back(block);
}

void Residency::flush() {
  const std::vector<std::shared_ptr<WeightBlock>> batch = std::exchange(batch_, {});
  try {
    if (!batch.empty()) WeightBlock::start_gathering(batch);
  } catch (...) {
    for (const std::shared_ptr<WeightBlock>& block : batch) {
      gathered_elements_ -= block->unsharded().size();
      gathered_.erase(block.get());
    }
    throw;
  }
}

void Residency::note_read(uint64_t number) {
  reads_ = distributed::digest(reads_, static_cast<int64_t>(number));
}

uint64_t Residency::outlook() const {
  const std::lock_guard lock(context_.unshard_mutex);
  // A second pass may follow with no forward pass between.
  uint64_t sum = reads_ != 0 ? reads_ : earlier_reads_;
  if (sum == 0) return 0;
  for (const UseTrace::Use& use : trace_.expected())
    sum = distributed::digest(sum,
                              static_cast<int64_t>(2 * use.number + (use.is_in_backward ? 1 : 0)));
  for (const auto& [address, block] : gathered_)
    sum += distributed::digest(1, static_cast<int64_t>(block->number()));
  return distributed::digest(sum, static_cast<int64_t>(position_));
}

void Residency::drop(WeightBlock& block) {
  if (!block.is_gathered() || !block.drop()) return;
  gathered_elements_ -= block.unsharded().size();
  gathered_.erase(&block);
}

void Residency::drop_each(std::vector<std::shared_ptr<WeightBlock>>& blocks) {
  for (const std::shared_ptr<WeightBlock>& block : blocks) drop(*block);
  const auto is_gone = [](const auto& block) { return !block->is_gathered(); };
  blocks.erase(std::remove_if(blocks.begin(), blocks.end(), is_gone), blocks.end());
}

void Residency::drop_all() {
  const std::lock_guard lock(context_.unshard_mutex);
  prefetched_.clear();
  finished_.clear();
  for (const auto& [address, block] : gathered_) finished_.push_back(block);
  drop_each(finished_);
  position_ = prefetched_until_ = 0;
  prefetched_elements_ = 0;
  last_used_ = nullptr;
}

void Residency::end_pass() {
  const std::lock_guard lock(context_.unshard_mutex);
  drop_all();
  trace_.end_pass();
  if (reads_ != 0) earlier_reads_ = std::exchange(reads_, 0);
}

}  // namespace mezzo::detail::zero
