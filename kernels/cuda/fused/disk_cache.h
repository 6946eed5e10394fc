#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mezzo::kernels::fused::gpu {

/// Keeps compiled kernels from one run to the next. Any threads and processes may share a folder.
/// Nothing here fails: an entry that cannot be written, or read back whole, is just absent.
class DiskCache {
 public:
  /// An empty `folder` means no cache.
  DiskCache(std::string folder, uint64_t max_bytes);

  /// `kernels` in the folder of mezzo-tidy's cache, whose own eviction enters no subfolder.
  static std::string default_folder();

  std::optional<std::string> find(std::string_view key) const;

  /// Makes room by removing the least recently used entries.
  void store(std::string_view key, std::string_view contents) const;

 private:
  void evict() const;

  std::string folder_;
  uint64_t max_bytes_;
};

}  // namespace mezzo::kernels::fused::gpu
