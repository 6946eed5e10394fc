#include "mezzo/own_precision.h"

#include "api/context.h"
#include "autocast/own_switches.h"
#include "autocast/region.h"
#include "mezzo/precision.h"
#include "torch_compat/dispatch_keys.h"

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
  return is_lowering() ? detail::current_context().settings().low_type() : c10::kFloat;
}

// The op rules stay on, since they widen the 16-bit tensors that the region has made so far.
c10::DispatchKeySet fp32_keys(c10::DispatchKeySet keys) {
  if ((keys & c10::autocast_dispatch_keyset).empty()) return keys;
  return (keys - detail::compat::kRegionKeys).add(detail::compat::kLoweringKey);
}

}  // namespace mezzo
