#include "transport/common/waiting.h"

#include <sys/prctl.h>

#include <algorithm>
#include <utility>

#include "transport/common/faults.h"

namespace mezzo::transport {

using namespace std::chrono_literals;

Seconds WaitClock::read() {
  const auto now = std::chrono::steady_clock::now();
  total_ += std::min<Seconds>(now - last_, 2s);
  last_ = now;
  return total_;
}

Seconds CallTimer::read() {
  const int64_t seen = starts_and_ends_;
  if (std::exchange(last_seen_, seen) != seen || seen % 2 == 0) clock_ = WaitClock();
  return clock_.read();
}

// It sleeps rather than yields: after a yield, a computing thread would keep the core for
// milliseconds, whereas a sleeper gets it back on waking.
void pause_after(Seconds waited) {
  if (waited < 10us) return;
  std::this_thread::sleep_for(std::clamp<Seconds>(waited / 8, 20us, 2ms));
}

void sharpen_sleeps() {
  constexpr unsigned long kSlackNanoseconds = 1000;
  prctl(PR_SET_TIMERSLACK, kSlackNanoseconds);
}

Ticker::Ticker(Seconds period, std::function<void()> tick)
    : thread_([this, period, tick = std::move(tick)] {
        std::unique_lock lock(mutex_);
        while (!stopped_.wait_for(lock, period, [this] { return stopping_; })) {
          lock.unlock();
          tick();
          lock.lock();
        }
      }) {}

Ticker::~Ticker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stopped_.notify_one();
  thread_.join();
}

Alarm::Alarm(Seconds limit, std::string message)
    : ticker_(100ms, [this, limit, message = std::move(message)] {
        if (clock_.read() > limit) end_process(message);
      }) {}

}  // namespace mezzo::transport
