#pragma once

#include <cstdint>
#include <type_traits>

#include "mezzo/kernels/backend.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels {

template <typename First, typename Second>
using Narrower = std::conditional_t<(sizeof(First) < sizeof(Second)), First, Second>;

template <typename Source, typename Target>
struct Cast {
  static constexpr const char* kName = "cast";
  using Narrowest = Narrower<Source, Target>;

  MEZZO_KERNEL_INLINE bool prepare() const { return true; }
};

struct Restore {
  static constexpr const char* kName = "restore";
  using Narrowest = uint8_t;

  const GradientSummary* summary;

  MEZZO_KERNEL_INLINE bool prepare() const { return summary->culprit >= 0; }
};

}  // namespace mezzo::kernels
