#include "transport/nccl/watchdog.h"

#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "transport/common/faults.h"

namespace mezzo::transport {
namespace {

using namespace std::chrono_literals;

std::string answer_key(int rank) { return "answer/" + std::to_string(rank); }

}  // namespace

Watchdog::Watchdog(const Joining& joining, JobStore& store) : joining_(joining), store_(store) {
  ticker_.emplace(kRollCallTime / 4, [this] { tick(); });
}

void Watchdog::watch(const char* name, const std::function<IsDone()>& start) {
  {
    const std::lock_guard lock(mutex_);
    unfinished_.push_back({name, ++calls_, nullptr});
  }
  IsDone is_done = start();
  const std::lock_guard lock(mutex_);
  unfinished_.back().is_done = std::move(is_done);
}

void Watchdog::sign_off() {
  for (WaitClock clock; oldest_unfinished();) pause_after(clock.read());
  signing_off_ = true;
  store_.set("ended", std::to_string(joining_.place.rank) + " " + std::to_string(calls_));
  watch("close", [&]() -> IsDone {
    store_.add("signed_off", 1);
    while (store_.add("signed_off", 0) < joining_.place.world_size) {
      std::this_thread::sleep_for(20ms);
    }
    return [] { return true; };
  });
  ticker_.reset();
}

std::optional<Watchdog::Call> Watchdog::oldest_unfinished() {
  const std::lock_guard lock(mutex_);
  for (; !unfinished_.empty(); unfinished_.pop_front()) {
    const Call& oldest = unfinished_.front();
    if (!oldest.is_done || !oldest.is_done()) return oldest;
  }
  return std::nullopt;
}

void Watchdog::tick() {
  if (store_.add("roll_callers", 0) > 0) answer_roll_call();
  const std::optional<Call> oldest = oldest_unfinished();
  if (!oldest) return;
  end_if_a_rank_left_early();
  if (oldest->number != timed_call_) waited_ = WaitClock();
  timed_call_ = oldest->number;
  if (waited_.read() <= joining_.timeout) return;
  if (store_.add("roll_callers", 1) == 1) call_roll(*oldest);
  answer_roll_call();
}

void Watchdog::end_if_a_rank_left_early() {
  // In this order, so that the count never includes the call to close.
  const int64_t own_calls = calls_;
  if (signing_off_) return;
  std::istringstream ended(store_.find("ended").value_or(""));
  int rank = 0;
  int64_t calls = 0;
  if (ended >> rank >> calls && calls < own_calls) end_process(early_end_message(rank));
}

// This thread answers even when the rank's others are stuck, so the answer is how far it has come.
void Watchdog::call_roll(const Call& stuck) {
  std::this_thread::sleep_for(kRollCallTime);
  std::vector<int> behind;
  for (int rank = 0; rank < joining_.place.world_size; ++rank) {
    if (rank == joining_.place.rank) continue;
    const std::optional<std::string> calls = store_.find(answer_key(rank));
    if (!calls || std::stoll(*calls) < stuck.number) behind.push_back(rank);
  }
  const std::string verdict = behind.empty()
                                  ? deadlock_message(stuck.name, joining_.timeout)
                                  : stall_message(name_ranks(behind), stuck.name, joining_.timeout);
  store_.set("verdict", verdict);
  end_process(verdict);
}

void Watchdog::answer_roll_call() {
  store_.set(answer_key(joining_.place.rank), std::to_string(calls_));
  // Most launchers end this rank meanwhile, which leaves one message.
  std::this_thread::sleep_for(3 * kRollCallTime);
  end_process(store_.find("verdict").value_or("another rank has waited too long."));
}

}  // namespace mezzo::transport
