// Vector loops for fused programs. Highway includes this file again for each instruction set.
#include "cpu/fused_elements.h"
#include "cpu/fused_loops.h"
#include "cpu/fused_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/fused_highway_loops.cpp"
#include <hwy/foreach_target.h>  // Must come before any other Highway header.

// Each of these uses the ones before it.
// clang-format off
#include "cpu/highway_lanes-inl.h"
#include "cpu/fused_functions-inl.h"
#include "cpu/fused_transfers-inl.h"
#include "cpu/fused_arithmetic-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE {

fused::Loops::Load fused_load_of(fused::Element type) {
  return visit_element(type, [](auto value) { return &fused_loops::load<decltype(value)>; });
}

fused::Loops::Write fused_store_of(fused::Element type) {
  return visit_element(type, [](auto value) { return &fused_loops::store<decltype(value)>; });
}

const fused::Loops* target_fused_loops() {
  static const fused::Loops loops = {
      fused_loops::lanes(),   fused::loop_of<fused_loops::Computation>,
      fused_loops::pair_loop, fused_load_of,
      fused_store_of,         fused_loops::add_rows,
      fused_loops::transpose};
  return &loops;
}

}  // namespace mezzo::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mezzo::kernels {

HWY_EXPORT(target_fused_loops);

const fused::Loops& fused::highway_loops() { return *HWY_DYNAMIC_DISPATCH(target_fused_loops)(); }

}  // namespace mezzo::kernels
#endif
