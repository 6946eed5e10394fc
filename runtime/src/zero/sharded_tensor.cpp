#include "zero/sharded_tensor.h"

#include <limits>

#include "distributed/collectives.h"
#include "mezzo/error.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/tensor_internals.h"
#include "zero/context.h"
#include "zero/interception.h"
#include "zero/spare_buffers.h"

namespace mezzo::detail::zero {

void ShardedTensor::acquire() {
  const std::lock_guard lock(context_.unshard_mutex);
  const bool builds_graph = c10::GradMode::is_enabled();
  const compat::PlainOps plain;
  ++users_;
  try {
    unshard(builds_graph);
    if (!is_full_on_each_rank()) unsharded_.admit_current_stream();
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
  // Another rank may not have read the old values yet, or may never make this write.
  if (!is_full_on_each_rank())
    distributed::wait_for_ranks(context_, "writes to a sharded tensor", number_);
  keep_writes();
}

void ShardedTensor::unshard(bool /*builds_graph*/) {
  if (unsharded_.memory().defined()) return;
  at::Tensor memory = new_memory();
  context_.communication.read(number_, memory).wait();
  unsharded_.unshard(std::move(memory));
}

at::Tensor ShardedTensor::new_memory() const {
  return spare_buffer(context_, padded_size_, unsharded_.options());
}

ShardedTensors::ShardedTensors(Context& root) : context_(root) {
  root.communication.serve_with([this](distributed::Backend& backend, uint64_t number,
                                       const at::Tensor& full) { serve(backend, number, full); });
}

void ShardedTensors::add(const std::shared_ptr<ShardedTensor>& sharded) {
  intercept_proxies();
  const std::lock_guard lock(mutex_);
  sharded->number_ = next_number_++;
  elements_gathered_on_use_ += sharded->elements_gathered_on_use();
  by_number_[sharded->number_] = sharded;
  by_storage_[sharded->unsharded().identity()] = sharded.get();
}

std::shared_ptr<ShardedTensor> ShardedTensors::behind(const at::Tensor& tensor) {
  if (!compat::is_proxy(tensor)) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto found = by_storage_.find(compat::identity_of(tensor.storage()));
  return found != by_storage_.end() ? found->second->shared_from_this() : nullptr;
}

uint64_t ShardedTensors::next_number() {
  const std::lock_guard lock(mutex_);
  return next_number_;
}

void ShardedTensors::go_on_from(uint64_t next_number) {
  const std::lock_guard lock(mutex_);
  next_number_ = next_number;
}

void ShardedTensors::sweep() {
  const std::lock_guard lock(mutex_);
  // Repeat until nothing changes, since one tensor may hold the last reference to another.
  for (size_t before = 0; std::exchange(before, by_number_.size()) != by_number_.size();) {
    for (auto entry = by_number_.begin(); entry != by_number_.end();) {
      const std::shared_ptr<ShardedTensor>& sharded = entry->second;
      if (sharded.use_count() > 1 || sharded->unsharded().has_proxies()) {
        ++entry;
        continue;
      }
      elements_gathered_on_use_ -= sharded->elements_gathered_on_use();
      by_storage_.erase(sharded->unsharded().identity());
      entry = by_number_.erase(entry);
    }
  }
}

void ShardedTensors::serve(distributed::Backend& backend, uint64_t number, const at::Tensor& full) {
  std::unique_lock lock(mutex_);
  const auto found = by_number_.find(number);
  if (found == by_number_.end() || found->second->was_given_away()) {
    throw Error(
        "the ranks disagree: another rank reads a sharded tensor that this one has dropped.\nKeep "
        "a clone() of it, or keep it on every rank.");
  }
  const std::shared_ptr<ShardedTensor> sharded = found->second;
  lock.unlock();
  gather(context_, backend, sharded->gather_items(full), std::numeric_limits<int64_t>::max());
}

}  // namespace mezzo::detail::zero
