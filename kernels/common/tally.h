// Turns sums of squares into marks and a GradientSummary. In double precision a float's square
// neither overflows nor underflows, so the sum alone says whether all values are finite, or zero.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "mezzo/kernels/backend.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels {

inline constexpr int32_t kNoItem = INT32_MAX;

/// What is known of some items. It has no initializers, which GPU shared memory does not allow.
struct Tally {
  double sum_of_squares;
  int32_t first_marked;
  int32_t first_non_finite;
};

MEZZO_KERNEL_INLINE Tally empty_tally() { return {0, kNoItem, kNoItem}; }

MEZZO_KERNEL_INLINE Tally merge(const Tally& a, const Tally& b) {
  return {a.sum_of_squares + b.sum_of_squares,
          a.first_marked < b.first_marked ? a.first_marked : b.first_marked,
          a.first_non_finite < b.first_non_finite ? a.first_non_finite : b.first_non_finite};
}

MEZZO_KERNEL_INLINE bool is_finite_sum(double sum_of_squares) { return sum_of_squares <= DBL_MAX; }

MEZZO_KERNEL_INLINE void update_mark(int32_t& mark, MarkUpdate update, double sum_of_squares) {
  switch (update) {
    case MarkUpdate::keep:
      break;
    case MarkUpdate::replace:
      mark = is_finite_sum(sum_of_squares) ? 0 : 1;
      break;
    case MarkUpdate::merge:
      if (!is_finite_sum(sum_of_squares)) mark = 1;
      break;
    case MarkUpdate::clear_if_zero:
      if (sum_of_squares == 0) mark = 0;
      break;
  }
}

/// Updates the mark of item number `index`, and returns its share of the summary.
MEZZO_KERNEL_INLINE Tally close_item(const GradientItem& item, int32_t index,
                                     double sum_of_squares) {
  Tally tally = {sum_of_squares, kNoItem, kNoItem};
  if (!is_finite_sum(sum_of_squares)) tally.first_non_finite = index;
  if (item.mark != nullptr) {
    update_mark(*item.mark, item.mark_update, sum_of_squares);
    if (*item.mark != 0) tally.first_marked = index;
  }
  return tally;
}

MEZZO_KERNEL_INLINE GradientSummary summarize(const Tally& tally, double max_norm) {
  GradientSummary summary;
  summary.norm = sqrt(tally.sum_of_squares);
  const double ratio = max_norm / (summary.norm + 1e-6);
  summary.clip_factor = ratio > 1 ? 1 : static_cast<float>(ratio);
  if (!is_finite_sum(tally.sum_of_squares)) summary.clip_factor = NAN;
  const int32_t first = tally.first_marked != kNoItem ? tally.first_marked : tally.first_non_finite;
  summary.culprit = first != kNoItem ? first : -1;
  return summary;
}

}  // namespace mezzo::kernels
