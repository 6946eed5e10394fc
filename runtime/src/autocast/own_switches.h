// The state of a program's own autocast switches, outside regions.
#pragma once

#include <c10/core/DeviceType.h>

#include <bitset>

namespace mezzo::detail::autocast {

struct OwnSwitches {
  std::bitset<c10::COMPILE_TIME_MAX_DEVICE_TYPES> on;
  /// Until then the program has not chosen where 16 bits go, and mezzo does.
  bool has_been_on = false;

  bool asks_for_fp32() const { return has_been_on && on.none(); }
};

inline OwnSwitches& thread_own_switches() {
  thread_local OwnSwitches switches;
  return switches;
}

}  // namespace mezzo::detail::autocast
