// The formulas in plain C++, on packs of a fixed width: for GPU threads, and CPUs without Highway.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/element_types.h"
#include "common/row_sums.h"
#include "common/square_sums.h"
#include "ops/kernel_inline.h"
#include "ops/operations.h"

namespace mezzo::kernels::packed {

/// A pack of several elements moves in accesses of this size, and must be aligned to it.
inline constexpr size_t kAccessBytes = 16;

template <typename Element>
inline constexpr int kWidthOf = kAccessBytes / sizeof(Element);

template <typename Element, int Width>
struct alignas(Width == 1 ? alignof(Element) : kAccessBytes) Pack {
  Element lane[Width];
};

template <int Width, typename LaneValue>
MEZZO_KERNEL_INLINE Pack<float, Width> make_pack(const LaneValue& lane_value) {
  Pack<float, Width> pack;
  for (int i = 0; i < Width; ++i) pack.lane[i] = lane_value(i);
  return pack;
}

template <typename Element, int Width>
MEZZO_KERNEL_INLINE void write_pack(const Pack<Element, Width>& pack, Element* target) {
#ifdef __CUDACC__
  // nvcc splits some assignments of a pack into a store for each element. It cannot split these.
  if constexpr (Width > 1) {
    uint4 accesses[sizeof(pack) / kAccessBytes];
    memcpy(accesses, &pack, sizeof(pack));
    auto* next = reinterpret_cast<uint4*>(target);
    for (const uint4& access : accesses) __stwb(next++, access);
    return;
  }
#endif
  *reinterpret_cast<Pack<Element, Width>*>(target) = pack;
}

/// Equal, or both NaN.
MEZZO_KERNEL_INLINE bool same(float a, float b) { return a == b || (a != a && b != b); }

template <int Width>
struct Lanes {
  MEZZO_KERNEL_INLINE Pack<float, Width> all(float value) const {
    return make_pack<Width>([&](int) { return value; });
  }

  template <typename Element>
  MEZZO_KERNEL_INLINE Pack<float, Width> load(const Element* source) const {
    const auto stored = *reinterpret_cast<const Pack<Element, Width>*>(source);
    return make_pack<Width>([&](int i) { return widen(stored.lane[i]); });
  }

  /// See SplitRows.
  MEZZO_KERNEL_INLINE Pack<float, Width> load(const Bf16* high, const int16_t* low) const {
    const auto highs = *reinterpret_cast<const Pack<Bf16, Width>*>(high);
    const auto lows = *reinterpret_cast<const Pack<int16_t, Width>*>(low);
    return make_pack<Width>([&](int i) {
      const uint32_t bits = (uint32_t{highs.lane[i].bits} << 16) + lows.lane[i];
      float value = 0;
      memcpy(&value, &bits, sizeof(value));
      return value;
    });
  }

  template <typename Element>
  MEZZO_KERNEL_INLINE void store(const Pack<float, Width>& values, Element* target) const {
    Pack<Element, Width> stored;
    for (int i = 0; i < Width; ++i) narrow(values.lane[i], stored.lane[i]);
    write_pack(stored, target);
  }

  /// What a store to `Element` and a load would give.
  template <typename Element>
  MEZZO_KERNEL_INLINE Pack<float, Width> round_like(const Pack<float, Width>& values,
                                                    Element /*type*/) const {
    return make_pack<Width>([&](int i) {
      Element rounded;
      narrow(values.lane[i], rounded);
      return widen(rounded);
    });
  }

  MEZZO_KERNEL_INLINE bool all_same(const Pack<float, Width>& a,
                                    const Pack<float, Width>& b) const {
    for (int i = 0; i < Width; ++i) {
      if (!same(a.lane[i], b.lane[i])) return false;
    }
    return true;
  }

  /// Changes nothing if there is no such lane.
  MEZZO_KERNEL_INLINE Pack<float, Width> add_to_lane(const Pack<float, Width>& values, int64_t lane,
                                                     float addend) const {
    if (lane < 0 || lane >= Width) return values;
    return make_pack<Width>(
        [&](int i) { return i == lane ? values.lane[i] + addend : values.lane[i]; });
  }

  /// A GPU has other threads to run while it waits for memory.
  MEZZO_KERNEL_INLINE void prefetch(const void* /*source*/, int64_t /*ahead*/) const {}

  MEZZO_KERNEL_INLINE void copy(const uint8_t* source, uint8_t* target) const {
    const auto bytes = *reinterpret_cast<const Pack<uint8_t, Width>*>(source);
    write_pack(bytes, target);
  }
};

template <int Width>
MEZZO_KERNEL_INLINE auto add(const Pack<float, Width>& a, const Pack<float, Width>& b) {
  return make_pack<Width>([&](int i) { return a.lane[i] + b.lane[i]; });
}

template <int Width>
MEZZO_KERNEL_INLINE auto subtract(const Pack<float, Width>& a, const Pack<float, Width>& b) {
  return make_pack<Width>([&](int i) { return a.lane[i] - b.lane[i]; });
}

template <int Width>
MEZZO_KERNEL_INLINE auto multiply(const Pack<float, Width>& a, const Pack<float, Width>& b) {
  return make_pack<Width>([&](int i) { return a.lane[i] * b.lane[i]; });
}

template <int Width>
MEZZO_KERNEL_INLINE auto multiply_add(const Pack<float, Width>& a, const Pack<float, Width>& b,
                                      const Pack<float, Width>& addend) {
  return make_pack<Width>([&](int i) { return a.lane[i] * b.lane[i] + addend.lane[i]; });
}

template <int Width>
MEZZO_KERNEL_INLINE auto divide(const Pack<float, Width>& a, const Pack<float, Width>& b) {
  return make_pack<Width>([&](int i) { return a.lane[i] / b.lane[i]; });
}

template <int Width>
MEZZO_KERNEL_INLINE auto square_root(const Pack<float, Width>& a) {
  return make_pack<Width>([&](int i) { return sqrtf(a.lane[i]); });
}

template <int Width>
MEZZO_KERNEL_INLINE auto exp_of_negatives(const Pack<float, Width>& a) {
  return make_pack<Width>([&](int i) { return exp_of_negative(a.lane[i]); });
}

template <int Width>
MEZZO_KERNEL_INLINE auto max_or_nan(const Pack<float, Width>& a, const Pack<float, Width>& b) {
  return make_pack<Width>([&](int i) {
    if (a.lane[i] > b.lane[i]) return a.lane[i];
    return a.lane[i] <= b.lane[i] ? b.lane[i] : NAN;
  });
}

template <int Width>
MEZZO_KERNEL_INLINE auto sign_or_nan(const Pack<float, Width>& a) {
  return make_pack<Width>(
      [&](int i) { return fabsf(a.lane[i]) > 0 ? copysignf(1, a.lane[i]) : a.lane[i]; });
}

template <int Width>
MEZZO_KERNEL_INLINE auto if_same(const Pack<float, Width>& a, const Pack<float, Width>& b,
                                 const Pack<float, Width>& yes, const Pack<float, Width>& no) {
  return make_pack<Width>(
      [&](int i) { return same(a.lane[i], b.lane[i]) ? yes.lane[i] : no.lane[i]; });
}

template <int Width>
MEZZO_KERNEL_INLINE float sum_of(const Pack<float, Width>& values) {
  float sum = values.lane[0];
  for (int i = 1; i < Width; ++i) sum += values.lane[i];
  return sum;
}

/// Never overflows or underflows.
template <int Width>
MEZZO_KERNEL_INLINE double sum_of_squares(const Pack<float, Width>& values) {
  if constexpr (Width > 1) {
    // Most GPUs are slow at double precision, so it is kept for the packs that need its range.
    float quick_sum = 0;
    for (const float value : values.lane) quick_sum += value * value;
    if (quick_sum > 1e-30F && quick_sum < 1e38F) return quick_sum;
  }
  double sum = 0;
  for (const double value : values.lane) sum += value * value;
  return sum;
}

#include "ops/formulas-inl.h"
#include "ops/row_formulas-inl.h"

/// Applies a formula that yields two values.
template <int Width, typename Op, typename Item>
MEZZO_KERNEL_INLINE SquareSums measure_pair(Lanes<Width> lanes, const Op& op, const Item& item,
                                            int64_t at) {
  Pack<float, Width> first;
  Pack<float, Width> second;
  apply(lanes, op, item, at, first, second);
  return {sum_of_squares(first), sum_of_squares(second)};
}

}  // namespace mezzo::kernels::packed
