#include "mezzo/own_precision.h"

#include <bitset>

#include "autocast/region.h"

namespace mezzo {
namespace {

thread_local std::bitset<c10::COMPILE_TIME_MAX_DEVICE_TYPES> own_switches;

bool is_in_region() { return detail::autocast::current_mode() != detail::RegionMode::off; }

}  // namespace

void set_autocast_enabled(c10::DeviceType device, bool enabled) {
  if (is_in_region()) {
    detail::autocast::switch_region(enabled);
  } else {
    own_switches.set(static_cast<size_t>(device), enabled);
  }
}

bool is_autocast_enabled(c10::DeviceType device) {
  return is_in_region() ? detail::autocast::current_mode() == detail::RegionMode::lowered
                        : own_switches.test(static_cast<size_t>(device));
}

}  // namespace mezzo
