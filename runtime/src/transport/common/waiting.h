// Waiting for other ranks without taking a core from the computation.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "transport/variables.h"

namespace mezzo::transport {

/// The length of a wait. It leaves out long gaps between readings, so that a job that was
/// suspended as a whole does not time out when it goes on.
class WaitClock {
 public:
  Seconds read();

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  Seconds total_{};
};

/// Lets one thread see for how long another has been inside a call that may block.
class CallTimer {
 public:
  /// Runs `call` and times it. Calls must not overlap.
  template <class Call>
  auto time(const Call& call) {
    const Inside inside(starts_and_ends_);
    return call();
  }

  /// How long the current call has run, or zero between calls. One thread must poll it often.
  Seconds read();

 private:
  struct Inside {
    explicit Inside(std::atomic<int64_t>& count) : edges(count) { ++edges; }
    ~Inside() { ++edges; }
    std::atomic<int64_t>& edges;
  };

  /// Odd during a call.
  std::atomic<int64_t> starts_and_ends_ = 0;
  int64_t last_seen_ = 0;
  WaitClock clock_;
};

/// Passes the time between two polls: not at all at first, then asleep for a small part of the
/// time already `waited`, which bounds both the delay and the cost.
void pause_after(Seconds waited);

/// Lets this thread's shortest sleeps end on time.
void sharpen_sleeps();

/// Calls `tick` on a thread of its own, every `period` while it lives.
class Ticker {
 public:
  Ticker(Seconds period, std::function<void()> tick);
  ~Ticker();

 private:
  std::mutex mutex_;
  std::condition_variable stopped_;
  bool stopping_ = false;
  std::thread thread_;
};

/// Guards a call that blocks: it ends the process with `message` if it lives longer than `limit`.
class Alarm {
 public:
  Alarm(Seconds limit, std::string message);

 private:
  WaitClock clock_;
  Ticker ticker_;
};

}  // namespace mezzo::transport
