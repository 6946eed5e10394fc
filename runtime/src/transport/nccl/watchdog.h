// Times calls whose work ends after they return, as a GPU's does. It knows nothing of CUDA.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "transport/common/waiting.h"
#include "transport/nccl/job_store.h"

namespace mezzo::transport {

/// It ends the process if a call is still unfinished at the time-out, if another rank says so of
/// its own, or if a rank has ended without making a call that this one has made.
class Watchdog {
 public:
  /// Whether a call's work has ended. Any thread may ask.
  using IsDone = std::function<bool()>;

  Watchdog(const Joining& joining, JobStore& store);

  /// Runs `start`, which may block, and then watches the work that it has queued.
  void watch(const char* name, const std::function<IsDone()>& start);
  /// Waits for this rank's work, then for every rank to sign off, and stops watching.
  void sign_off();

 private:
  struct Call {
    const char* name = "";
    /// From 1. All ranks count alike.
    int64_t number = 0;
    /// Empty until it has started.
    IsDone is_done;
  };

  std::optional<Call> oldest_unfinished();
  void tick();
  void end_if_a_rank_left_early();
  [[noreturn]] void call_roll(const Call& stuck);
  [[noreturn]] void answer_roll_call();

  Joining joining_;
  JobStore& store_;
  std::atomic<int64_t> calls_ = 0;
  std::atomic<bool> signing_off_ = false;
  std::mutex mutex_;
  std::deque<Call> unfinished_;
  int64_t timed_call_ = 0;
  WaitClock waited_;
  std::optional<Ticker> ticker_;
};

}  // namespace mezzo::transport
