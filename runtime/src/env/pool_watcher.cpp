#include "env/pool_watcher.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

namespace mezzo::detail::env {

void PoolWatcher::wake() {
  const pid_t process = getpid();
  if (running_in_ == process || running_in_.exchange(process) == process) return;
  // The thread inherits this mask, and so takes no signal that the program waits for.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  try {
    std::thread([this] {
      watch_until_idle();
      // In this order, a block that comes back meanwhile is released or starts another thread.
      running_in_ = 0;
      pool_.release_spares();
    }).detach();
  } catch (const std::system_error&) {
    running_in_ = 0;
    pool_.release_spares();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void PoolWatcher::watch_until_idle() {
  // In one tick, a thread can fill only a few MiB of new memory.
  constexpr std::chrono::milliseconds kTick(4);
  constexpr int kIdleTicks = std::chrono::seconds(2) / kTick;
  constexpr int kTicksInPeriod = std::chrono::seconds(30) / kTick;
  size_t takes = 0;
  for (int tick = 0, idle = 0; idle < kIdleTicks; tick = (tick + 1) % kTicksInPeriod) {
    if (tick == 0) pool_.release_unneeded();
    std::this_thread::sleep_for(kTick);
    pool_.stay_below_peak();
    const size_t now = pool_.takes();
    idle = std::exchange(takes, now) == now ? idle + 1 : 0;
  }
}

}  // namespace mezzo::detail::env
