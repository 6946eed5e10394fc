#include "autocast/masks.h"

#include <limits>

namespace mezzo::detail::autocast {

double largest_value(c10::ScalarType type) {
  return type == c10::kHalf ? static_cast<float>(std::numeric_limits<c10::Half>::max())
                            : static_cast<float>(std::numeric_limits<c10::BFloat16>::max());
}

// Halfway between two powers of two, so that scores of either sign vanish in it, as in fp32's -1e9.
double mask_value(c10::ScalarType type) { return type == c10::kHalf ? 0x1.8p14 : 0x1.8p126; }

at::Tensor saturate_mask(const at::Tensor& mask, c10::ScalarType type, double limit) {
  if (mask.layout() != c10::kStrided || mask.is_nested()) return mask;
  const c10::ScalarType own = mask.scalar_type();
  const bool can_overflow =
      own == c10::kFloat || own == c10::kDouble || own == c10::kBFloat16 ||
      (type == c10::kHalf && (own == type || own == c10::kInt || own == c10::kLong));
  if (!can_overflow) return mask;
  const at::Tensor too_low = mask.lt(-limit).logical_and_(mask.isneginf().logical_not_());
  return mask.masked_fill(too_low, -mask_value(type));
}

}  // namespace mezzo::detail::autocast
