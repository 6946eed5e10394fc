#pragma once

#include <mutex>
#include <set>
#include <string>

namespace mezzo::detail {

/// The files that this rank has opened for writing, or has left to another rank. Only a read of one
/// of these has to wait for the other ranks.
class WrittenFiles {
 public:
  void add(const std::string& path) {
    const std::lock_guard lock(mutex_);
    paths_.insert(path);
  }

  bool has(const std::string& path) {
    const std::lock_guard lock(mutex_);
    return paths_.count(path) > 0;
  }

 private:
  std::mutex mutex_;
  std::set<std::string> paths_;
};

}  // namespace mezzo::detail
