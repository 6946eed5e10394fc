#pragma once

#include <atomic>
#include <mutex>
#include <optional>

namespace mezzo::detail::env {

/// A value that is made at its first use, by whichever thread comes first. If making it throws, the
/// next use tries again.
template <class T>
class Once {
 public:
  template <class Make>
  T& get(Make make) {
    if (is_made_.load(std::memory_order_acquire)) return *value_;
    const std::lock_guard lock(mutex_);
    if (!value_) value_.emplace(make());
    is_made_.store(true, std::memory_order_release);
    return *value_;
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> is_made_{false};
  std::optional<T> value_;
};

}  // namespace mezzo::detail::env
