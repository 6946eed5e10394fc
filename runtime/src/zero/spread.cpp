#include "zero/spread.h"

#include <limits>

#include "distributed/collectives.h"
#include "distributed/wire.h"
#include "mezzo/error.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/stand_in.h"
#include "zero/interception.h"
#include "zero/spare_buffers.h"

namespace mezzo::detail {

void Spread::acquire() {
  const std::lock_guard lock(window_mutex());
  const bool builds_graph = c10::GradMode::is_enabled();
  const PlainOps plain;
  ++users_;
  try {
    open(builds_graph);
    if (!is_whole_on_each_rank()) window_.admit_current_stream();
  } catch (...) {
    --users_;
    throw;
  }
  if (users_ == 1 && !is_whole_on_each_rank()) window_.allow_pointers(true);
}

void Spread::release() {
  const std::lock_guard lock(window_mutex());
  if (--users_ > 0) return;
  if (!is_whole_on_each_rank()) window_.allow_pointers(false);
  done_with_op();
}

void Spread::commit() {
  const std::lock_guard lock(window_mutex());
  const PlainOps plain;
  // Another rank may not have read the old values yet, or may never make this write.
  if (!is_whole_on_each_rank()) wait_for_ranks("writes to a sharded tensor", number_);
  keep_writes();
}

void Spread::open(bool /*builds_graph*/) {
  if (window_.memory().defined()) return;
  at::Tensor memory = new_memory();
  exchange().read(number_, memory).wait();
  window_.open(std::move(memory));
}

at::Tensor Spread::new_memory() const { return spare_buffer(padded_size_, window_.options()); }

std::recursive_mutex& window_mutex() {
  static auto* instance = new std::recursive_mutex;
  return *instance;
}

Spreads::Spreads() { exchange().serve_with(&serve); }

void Spreads::add(const std::shared_ptr<Spread>& spread) {
  intercept_stand_ins();
  const std::lock_guard lock(mutex_);
  spread->number_ = next_number_++;
  by_number_[spread->number_] = spread;
  by_storage_[spread->window().identity()] = spread.get();
}

std::shared_ptr<Spread> Spreads::behind(const at::Tensor& tensor) {
  if (!is_stand_in(tensor)) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto found = by_storage_.find(tensor.storage().unsafeGetStorageImpl());
  return found != by_storage_.end() ? found->second->shared_from_this() : nullptr;
}

uint64_t Spreads::next_number() {
  const std::lock_guard lock(mutex_);
  return next_number_;
}

void Spreads::go_on_from(uint64_t next_number) {
  const std::lock_guard lock(mutex_);
  next_number_ = next_number;
}

void Spreads::sweep() {
  const std::lock_guard lock(mutex_);
  // One spread may hold the last reference to another.
  for (size_t before = 0; std::exchange(before, by_number_.size()) != by_number_.size();) {
    for (auto entry = by_number_.begin(); entry != by_number_.end();) {
      const std::shared_ptr<Spread>& spread = entry->second;
      if (spread.use_count() > 1 || spread->window().has_stand_ins()) {
        ++entry;
        continue;
      }
      by_storage_.erase(spread->window().identity());
      entry = by_number_.erase(entry);
    }
  }
}

void Spreads::serve(Wire& wire, uint64_t number, const at::Tensor& whole) {
  Spreads& self = spreads();
  std::unique_lock lock(self.mutex_);
  const auto found = self.by_number_.find(number);
  if (found == self.by_number_.end() || found->second->was_given_away()) {
    throw Error(
        "the ranks disagree: another rank reads a sharded tensor that this one has dropped.\nKeep "
        "a clone() of it, or keep it on every rank.");
  }
  const std::shared_ptr<Spread> spread = found->second;
  lock.unlock();
  gather(wire, spread->pieces(whole), std::numeric_limits<int64_t>::max());
}

Spreads& spreads() {
  static auto* instance = new Spreads;
  return *instance;
}

}  // namespace mezzo::detail
