#include "mezzo/own_precision.h"

#include "autocast/own_switches.h"
#include "autocast/region.h"

namespace mezzo {
namespace {

bool is_in_region() { return detail::autocast::current_mode() != detail::RegionMode::off; }

}  // namespace

void set_autocast_enabled(c10::DeviceType device, bool enabled) {
  if (is_in_region()) {
    detail::autocast::switch_region(enabled);
  } else {
    detail::autocast::OwnSwitches& switches = detail::autocast::thread_own_switches();
    switches.on.set(static_cast<size_t>(device), enabled);
    switches.has_been_on |= enabled;
  }
}

bool is_autocast_enabled(c10::DeviceType device) {
  return is_in_region()
             ? detail::autocast::current_mode() == detail::RegionMode::lowered
             : detail::autocast::thread_own_switches().on.test(static_cast<size_t>(device));
}

}  // namespace mezzo
