// Where each kind of item keeps its elements.
#pragma once

#include <cstdint>

#include "mezzo/kernels/backend.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels {

/// The bitwise OR of the addresses. It is only as aligned as the least aligned of them.
template <typename... Pointers>
MEZZO_KERNEL_INLINE uintptr_t combine_addresses(Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...);
}

MEZZO_KERNEL_INLINE uintptr_t addresses_of(const CopyItem& item) {
  return combine_addresses(item.source, item.target);
}

MEZZO_KERNEL_INLINE uintptr_t addresses_of(const GradientItem& item) {
  return combine_addresses(item.source, item.target);
}

MEZZO_KERNEL_INLINE uintptr_t addresses_of(const UpdateItem& item) {
  return combine_addresses(item.weight, item.gradient, item.momentum, item.variance,
                           item.max_variance, item.rounded);
}

MEZZO_KERNEL_INLINE uintptr_t addresses_of(const MasterItem& item) {
  return combine_addresses(item.weight, item.rounded, item.agreed);
}

}  // namespace mezzo::kernels
