#pragma once

#include <cstdint>
#include <string>

namespace mezzo {

struct CacheSettings {
  std::string Folder;
  /// With 0 there is no cache.
  uint64_t MaxBytes = 0;
};

} // namespace mezzo
