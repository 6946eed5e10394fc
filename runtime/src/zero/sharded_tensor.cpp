#include "zero/sharded_tensor.h"

#include <algorithm>
#include "autocast/interception.h"
#include "distributed/collectives.h"
#include "mezzo/error.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/tensor_internals.h"
#include "zero/checksum.h"
#include "zero/context.h"
#include "zero/spare_buffers.h"

namespace mezzo::detail::zero {
namespace {

bool is_unused(const std::shared_ptr<ShardedTensor>& sharded) {
  return sharded.use_count() == 1 && !sharded->unsharded().has_proxies();
}

}  // namespace

void ShardedTensor::acquire() {
  const std::lock_guard lock(context_.unshard_mutex);
  const Use use{c10::GradMode::is_enabled(), !compat::is_runtimes_op()};
  const compat::PlainOps plain;
  ++users_;
  try {
    unshard(use);
    unsharded_.admit_current_stream();
  } catch (...) {
    --users_;
    throw;
  }
  if (users_ == 1 && !is_full_on_each_rank()) unsharded_.allow_pointers(true);
}

void ShardedTensor::release() {
  const std::lock_guard lock(context_.unshard_mutex);
  if (--users_ > 0) return;
  if (!is_full_on_each_rank()) unsharded_.allow_pointers(false);
  done_with_op();
}

void ShardedTensor::commit() {
  const std::lock_guard lock(context_.unshard_mutex);
  const compat::PlainOps plain;
  if (!is_full_on_each_rank()) agree_on_write();
  keep_writes();
}

// Another rank may not have read the old values yet, or may never make this write. And it may have
// written other values, from its own batch or its own random numbers.
void ShardedTensor::agree_on_write() {
  constexpr std::string_view kWriting = "writes to a sharded tensor";
  if (!context_.job.is_distributed()) return;
  const at::Tensor values = unsharded_.memory().narrow(0, 0, unsharded_.size());
  const int64_t sum = holds_weights() ? checksum_of(values).item<int64_t>() : 0;
  const std::vector<int64_t> all = distributed::values_of_ranks(context_, kWriting, {sum}, number_);
  if (std::count(all.begin(), all.end(), sum) != static_cast<int64_t>(all.size()))
    distributed::copy_from_first_rank(context_, kWriting, number_, {values});
}

bool ShardedTensor::spans_ranks() const { return context_.job.is_distributed(); }

void ShardedTensor::before_pointer() {
  if (!can_be_pinned()) return;
  const std::lock_guard lock(context_.unshard_mutex);
  // A kernel's other threads take the pointer too.
  if (is_pinned_ || is_in_use()) return;
  acquire();
  is_pinned_ = true;
}

void ShardedTensor::take_proxies_of(ShardedTensor& other) {
  unsharded_.take_proxies_of(other.unsharded_);
  if (other.is_pinned_.exchange(false) && other.is_in_use()) other.release();
}

void ShardedTensor::unshard(Use /*use*/) {
  if (unsharded_.memory().defined()) return;
  at::Tensor memory = new_memory();
  if (holds_weights() && !compat::is_in_backward_pass()) context_.residency.note_read(number_);
  context_.communication.read({number_}, {memory}, /*may_repeat=*/holds_weights()).wait();
  unsharded_.unshard(std::move(memory));
}

at::Tensor ShardedTensor::new_memory() const {
  return spare_buffer(context_, padded_size_, unsharded_.options());
}

ShardedTensors::ShardedTensors(Context& root) : context_(root) {
  root.communication.serve_with([this](distributed::Backend& backend, const auto& numbers,
                                       const auto& full) { serve(backend, numbers, full); });
}

void ShardedTensors::add(const std::shared_ptr<ShardedTensor>& sharded) {
  autocast::intercept_proxies();
  const std::lock_guard lock(mutex_);
  sharded->number_ = next_number_++;
  elements_gathered_on_use_ += sharded->elements_gathered_on_use();
  by_number_[sharded->number_] = sharded;
}

std::shared_ptr<ShardedTensor> ShardedTensors::behind(const at::Tensor& tensor) {
  auto* sharded = dynamic_cast<ShardedTensor*>(compat::owner_of(tensor));
  return sharded != nullptr ? sharded->shared_from_this() : nullptr;
}

uint64_t ShardedTensors::next_number() {
  const std::lock_guard lock(mutex_);
  return next_number_;
}

void ShardedTensors::go_on_from(uint64_t next_number) {
  const std::lock_guard lock(mutex_);
  next_number_ = next_number;
}

ShardedTensors::Leftovers ShardedTensors::leftovers() {
  const std::lock_guard lock(mutex_);
  Leftovers found;
  for (const auto& [number, sharded] : by_number_) {
    found.has_unused |= sharded->holds_weights() && !sharded->is_retired() && is_unused(sharded);
    found.has_retired |= sharded->is_retired();
    found.uses_retired |= sharded->is_retired() && sharded->unsharded().has_proxies();
  }
  return found;
}

void ShardedTensors::sweep(bool keeps_retired) {
  const std::lock_guard lock(mutex_);
  // Repeat until nothing changes, since one tensor may hold the last reference to another.
  for (size_t before = 0; std::exchange(before, by_number_.size()) != by_number_.size();) {
    for (auto entry = by_number_.begin(); entry != by_number_.end();) {
      const std::shared_ptr<ShardedTensor>& sharded = entry->second;
      if (!is_unused(sharded) || (keeps_retired && sharded->is_retired())) {
        ++entry;
        continue;
      }
      elements_gathered_on_use_ -= sharded->elements_gathered_on_use();

      entry = by_number_.erase(entry);
    }
  }
}

void ShardedTensors::serve(distributed::Backend& backend, const std::vector<uint64_t>& numbers,
                           const std::vector<at::Tensor>& full) {
  std::vector<GatherItem> items;
  for (size_t i = 0; i < numbers.size(); ++i) {
    std::unique_lock lock(mutex_);
    const auto found = by_number_.find(numbers[i]);
    if (found == by_number_.end() || found->second->was_given_away()) {
      throw Error(
          "the ranks disagree: another rank reads a sharded tensor that this one has "
          "dropped.\nKeep "
          "a clone() of it, or keep it on every rank.");
    }
    const std::shared_ptr<ShardedTensor> sharded = found->second;
    lock.unlock();
    for (GatherItem& item : sharded->items_to_serve(backend, full.empty() ? at::Tensor() : full[i]))
      items.push_back(std::move(item));
  }
  gather(context_, backend, items);
}

}  // namespace mezzo::detail::zero
