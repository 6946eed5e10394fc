#pragma once

#include "ops/kernel_inline.h"

namespace mezzo::kernels {

/// The sums of the squares of the two values that a formula yields. It has no initializers, which
/// GPU shared memory does not allow.
struct SquareSums {
  double first;
  double second;
};

MEZZO_KERNEL_INLINE SquareSums merge(const SquareSums& a, const SquareSums& b) {
  return {a.first + b.first, a.second + b.second};
}

}  // namespace mezzo::kernels
