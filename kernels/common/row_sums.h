// What the parts of a row add up to. No struct has initializers, which GPU shared memory does not
// allow.
#pragma once

#include <cfloat>
#include <cmath>

#include "ops/kernel_inline.h"

namespace mezzo::kernels {

/// Only for values up to 0, where the error of a GPU's quick form is far below the largest result.
MEZZO_KERNEL_INLINE float exp_of_negative(float value) {
#ifdef __CUDACC__
  return __expf(value);
#else
  return expf(value);
#endif
}

MEZZO_KERNEL_INLINE float merge(float a, float b) { return a + b; }

struct TwoSums {
  float first;
  float second;
};

MEZZO_KERNEL_INLINE TwoSums merge(const TwoSums& a, const TwoSums& b) {
  return {a.first + b.first, a.second + b.second};
}

/// Sums over some logits z with class weights w. The last two are 0 without label smoothing.
struct SoftmaxSums {
  float largest;       ///< Never -inf, which could not be subtracted from a masked logit.
  float exponentials;  ///< Of exp(z - largest).
  float gaps;          ///< Of w * (largest - z).
  float weights;       ///< Of w.
};

MEZZO_KERNEL_INLINE SoftmaxSums no_logits() { return {-FLT_MAX, 0, 0, 0}; }

MEZZO_KERNEL_INLINE SoftmaxSums merge(const SoftmaxSums& a, const SoftmaxSums& b) {
  const bool rises = b.largest > a.largest;
  const SoftmaxSums high = rises ? b : a;
  const SoftmaxSums low = rises ? a : b;
  const float rise = high.largest - low.largest;
  // The rise from no logits at all can overflow.
  const float widening = low.weights == 0 ? 0 : low.weights * rise;
  return {high.largest, high.exponentials + low.exponentials * exp_of_negative(-rise),
          high.gaps + low.gaps + widening, high.weights + low.weights};
}

}  // namespace mezzo::kernels
