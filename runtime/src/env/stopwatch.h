#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace mezzo::detail::env {

enum class Phase { forward, backward, step };

/// Adds up the time of each phase, over all threads. It waits for the GPU at both ends of a lap.
class Stopwatch {
 public:
  /// A lap inside another, on the same thread, counts as part of that one.
  void start(Phase phase);
  void stop();

  /// Returns the phase's time since the last call, and resets it.
  double take_milliseconds(Phase phase);

 private:
  std::array<std::atomic<int64_t>, 3> nanoseconds_{};
};

/// Times its scope, if there is a stopwatch.
class Lap {
 public:
  Lap(Stopwatch* stopwatch, Phase phase) : stopwatch_(stopwatch) {
    if (stopwatch_ != nullptr) stopwatch_->start(phase);
  }
  Lap(const Lap&) = delete;
  Lap& operator=(const Lap&) = delete;
  ~Lap() {
    if (stopwatch_ != nullptr) stopwatch_->stop();
  }

 private:
  Stopwatch* stopwatch_;
};

}  // namespace mezzo::detail::env
