// Where the ranks' key-value store is, under each launcher.
#pragma once

#include <cstdint>
#include <string>

#include "transport/place.h"

namespace mezzo::transport {

struct MeetingPoint {
  std::string host;
  /// If it is 0, rank 0 picks a free port and tells the others through the launcher.
  uint16_t port = 0;
  /// Whether torchrun serves the store. Otherwise rank 0 does.
  bool is_torchruns = false;

  bool is_loopback() const { return host == "127.0.0.1"; }
};

/// Throws mezzo::Error if the launcher does not say, and neither does MASTER_ADDR.
MeetingPoint find_meeting_point(const Place& place, bool has_launcher_link);

std::string host_name();

}  // namespace mezzo::transport
