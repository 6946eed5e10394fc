#include "mezzo/own_precision.h"

#include "autocast/own_switches.h"
#include "autocast/region.h"
#include "mezzo/precision.h"

namespace mezzo {
namespace {

bool is_in_region() { return detail::autocast::current_mode() != detail::RegionMode::off; }
bool is_lowering() { return detail::autocast::current_mode() == detail::RegionMode::lowered; }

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
  if (is_in_region()) return is_lowering();
  return precision() != Precision::fp32 &&
         detail::autocast::thread_own_switches().on.test(static_cast<size_t>(device));
}

c10::ScalarType get_autocast_dtype(c10::DeviceType /*device*/) {
  if (!is_lowering()) return c10::kFloat;
  return precision() == Precision::fp16 ? c10::kHalf : c10::kBFloat16;
}

}  // namespace mezzo
