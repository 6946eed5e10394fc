// Vector loops for attention. Highway includes this file again for each instruction set.
//
// Tiles hold a row for each key and a lane for each query, so softmax never reduces across lanes.

// Only the target with bf16 dot products is worth compiling. The baselines let tests run anywhere.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3_ZEN4 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_PPC8 | HWY_EMU128 | HWY_SCALAR))

#include "cpu/attention_blocks.h"
#include "cpu/attention_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention_highway_loops.cpp"
#include <hwy/foreach_target.h>  // Must come before any other Highway header.

// Each of these uses the ones before it.
// clang-format off
#include "cpu/highway_lanes-inl.h"
#include "cpu/attention_packing-inl.h"
#include "cpu/attention_products-inl.h"
#include "cpu/attention_mask-inl.h"
#include "cpu/attention_scores-inl.h"
#include "cpu/attention_forward-inl.h"
#include "cpu/attention_backward-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE {

const attention::Loops* target_attention_loops() {
  static const attention::Loops loops = {MEZZO_NATIVE_BF16_PRODUCTS, attention_loops::forward,
                                         attention_loops::backward};
  return &loops;
}

}  // namespace mezzo::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mezzo::kernels {

HWY_EXPORT(target_attention_loops);

const attention::Loops& attention::highway_loops() {
  return *HWY_DYNAMIC_DISPATCH(target_attention_loops)();
}

}  // namespace mezzo::kernels
#endif
