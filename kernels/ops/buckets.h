// What ZeRO does to a bucket before and after it travels.
#pragma once

#include <cstdint>
#include <vector>

#include "mezzo/kernels/backend.h"
#include "ops/addresses.h"
#include "ops/copy.h"
#include "ops/kernel_inline.h"
#include "ops/rescale.h"

namespace mezzo::kernels {

template <typename Source, typename Target>
struct ScaledCast {
  static constexpr const char* kName = "pack";
  using Narrowest = Narrower<Source, Target>;

  float multiplier;

  MEZZO_KERNEL_INLINE bool prepare() const { return true; }
};

struct TermsItem : CopyItem {
  int64_t stride_bytes = 0;
};

/// The later terms are only as aligned as the stride.
MEZZO_KERNEL_INLINE uintptr_t addresses_of(const TermsItem& item) {
  return combine_addresses(item.source, item.target) | static_cast<uintptr_t>(item.stride_bytes);
}

template <typename Source>
std::vector<TermsItem> with_stride(const std::vector<CopyItem>& items, const ShardSum& sum) {
  const int64_t stride_bytes = sum.terms > 1 ? sum.stride * int64_t{sizeof(Source)} : 0;
  std::vector<TermsItem> strided;
  strided.reserve(items.size());
  for (const CopyItem& item : items) strided.push_back({item, stride_bytes});
  return strided;
}

template <typename Source, typename Target>
struct Accumulate {
  static constexpr const char* kName = "accumulate";
  using Narrowest = Narrower<Source, Target>;

  ShardSum sum;
  float multiplier = 1;

  MEZZO_KERNEL_INLINE bool prepare() {
    multiplier = multiplier_of(sum.factor);
    return true;
  }
};

}  // namespace mezzo::kernels
