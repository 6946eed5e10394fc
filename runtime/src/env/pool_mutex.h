#pragma once

#include <pthread.h>

#include <mutex>

namespace mezzo::detail::env {

/// The one lock of the CPU's memory pools. `fork` takes it too: the child has only the forking
/// thread, so a lock that another thread held would never be released there.
inline std::mutex& pool_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registration =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace mezzo::detail::env
