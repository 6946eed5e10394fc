// The pool's spare pages serve no std::vector, and nothing tells the pool that one is growing. So
// while it has spares, a thread watches the size of the process.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "env/page_pool.h"

namespace mezzo::detail::env {

/// Gives a pool's spares back to the system when other memory needs the room, or when they are no
/// longer used. Neither it nor the pool may ever be destroyed, since its thread is detached.
class PoolWatcher {
 public:
  explicit PoolWatcher(PagePool& pool) : pool_(pool) {}

  /// Call it after a block has been given back.
  void wake();

 private:
  void watch_until_idle();

  PagePool& pool_;
  /// The process in which the thread runs, or 0. A forked child has to start its own.
  std::atomic<pid_t> running_in_{0};
};

}  // namespace mezzo::detail::env
