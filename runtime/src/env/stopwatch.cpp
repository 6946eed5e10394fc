#include "env/stopwatch.h"

#include <torch/cuda.h>

#include <chrono>

#include "torch_compat/streams.h"

namespace mezzo::detail::env {
namespace {

struct RunningLap {
  int depth = 0;
  Phase phase = Phase::forward;
  std::chrono::steady_clock::time_point started;
};

thread_local RunningLap running_lap;

std::chrono::steady_clock::time_point time_when_idle() {
  if (torch::cuda::is_available()) {
    compat::current_stream(c10::kCUDA).synchronize();
  }
  return std::chrono::steady_clock::now();
}

}  // namespace

void Stopwatch::start(Phase phase) {
  if (running_lap.depth++ == 0) running_lap = {1, phase, time_when_idle()};
}

void Stopwatch::stop() {
  if (--running_lap.depth > 0) return;
  const std::chrono::nanoseconds elapsed = time_when_idle() - running_lap.started;
  nanoseconds_[static_cast<size_t>(running_lap.phase)] += elapsed.count();
}

double Stopwatch::take_milliseconds(Phase phase) {
  return static_cast<double>(nanoseconds_[static_cast<size_t>(phase)].exchange(0)) / 1e6;
}

}  // namespace mezzo::detail::env
