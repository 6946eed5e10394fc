#pragma once

#include "ops/kernel_inline.h"

namespace mezzo::kernels {

template <typename Rounded>
struct Reconcile {
  static constexpr const char* kName = "reconcile";
  using Narrowest = Rounded;

  MEZZO_KERNEL_INLINE bool prepare() const { return true; }
};

}  // namespace mezzo::kernels
