#pragma once

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <utility>

namespace mezzo {

/// Where a checkpoint is being saved. It can stand in for a string or a path. Each use first waits
/// until the checkpoint is there, and throws if this rank knows that the save has failed.
class CheckpointPath {
 public:
  CheckpointPath(std::string path, std::function<void()> wait)
      : path_(std::move(path)), wait_(std::move(wait)) {}

  const std::string& string() const {
    wait_();
    return path_;
  }
  const char* c_str() const { return string().c_str(); }
  bool empty() const { return string().empty(); }
  size_t size() const { return string().size(); }

  operator std::string() const { return string(); }
  operator std::filesystem::path() const { return string(); }

  friend std::string operator+(const CheckpointPath& a, const std::string& b) {
    return a.string() + b;
  }
  friend std::string operator+(const std::string& a, const CheckpointPath& b) {
    return a + b.string();
  }
  friend bool operator==(const CheckpointPath& a, const std::string& b) { return a.string() == b; }
  friend bool operator==(const std::string& a, const CheckpointPath& b) { return a == b.string(); }
  friend bool operator==(const CheckpointPath& a, const CheckpointPath& b) {
    return a.string() == b.string();
  }
  friend bool operator!=(const CheckpointPath& a, const std::string& b) { return a.string() != b; }
  friend bool operator!=(const std::string& a, const CheckpointPath& b) { return a != b.string(); }
  friend bool operator!=(const CheckpointPath& a, const CheckpointPath& b) {
    return a.string() != b.string();
  }
  friend std::ostream& operator<<(std::ostream& out, const CheckpointPath& path) {
    return out << path.string();
  }

 private:
  std::string path_;
  std::function<void()> wait_;
};

}  // namespace mezzo
