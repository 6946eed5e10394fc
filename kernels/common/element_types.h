// The types behind Dtype. Conversions round to nearest even, and keep NaN, inf and subnormals.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "mezzo/kernels/backend.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels {

struct Fp16 {
  uint16_t bits;
};

struct Bf16 {
  uint16_t bits;
};

/// Calls `visit` with a value of the type that `dtype` names.
template <typename Visit>
void visit_element_type(Dtype dtype, const Visit& visit) {
  switch (dtype) {
    case Dtype::fp32:
      return visit(float{});
    case Dtype::fp16:
      return visit(Fp16{});
    case Dtype::bf16:
      return visit(Bf16{});
  }
}

MEZZO_KERNEL_INLINE float widen(float value) { return value; }
MEZZO_KERNEL_INLINE void narrow(float value, float& result) { result = value; }

#ifdef __CUDACC__

MEZZO_KERNEL_INLINE float widen(Fp16 value) { return __half2float(__ushort_as_half(value.bits)); }

MEZZO_KERNEL_INLINE float widen(Bf16 value) {
  return __bfloat162float(__ushort_as_bfloat16(value.bits));
}

MEZZO_KERNEL_INLINE void narrow(float value, Fp16& result) {
  result.bits = __half_as_ushort(__float2half_rn(value));
}

MEZZO_KERNEL_INLINE void narrow(float value, Bf16& result) {
  result.bits = __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

#else

template <typename To, typename From>
MEZZO_KERNEL_INLINE To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof(result));
  return result;
}

inline constexpr uint32_t kFp32Infinity = 0x7f800000;
inline constexpr uint32_t kFp32ToFp16Rebias = uint32_t{127 - 15} << 23;

/// Drops the low `count` bits. A carry out of the fraction raises the exponent, as it should.
MEZZO_KERNEL_INLINE uint32_t shift_to_nearest_even(uint32_t bits, int count) {
  const uint32_t just_under_half = (1U << (count - 1)) - 1;
  return (bits + just_under_half + ((bits >> count) & 1)) >> count;
}

MEZZO_KERNEL_INLINE float widen(Fp16 value) {
  const uint32_t magnitude = value.bits & 0x7fffU;
  uint32_t bits = (magnitude << 13) + kFp32ToFp16Rebias;
  if (magnitude >= 0x7c00) bits |= kFp32Infinity;
  if (magnitude < 0x0400) bits = same_bits<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return same_bits<float>(bits | (value.bits & 0x8000U) << 16);
}

MEZZO_KERNEL_INLINE float widen(Bf16 value) { return same_bits<float>(uint32_t{value.bits} << 16); }

MEZZO_KERNEL_INLINE void narrow(float value, Fp16& result) {
  const auto bits = same_bits<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  uint32_t rounded = 0;
  if (magnitude >= same_bits<uint32_t>(0x1p16F)) {
    rounded = magnitude > kFp32Infinity ? 0x7e00 : 0x7c00;
  } else if (magnitude >= same_bits<uint32_t>(0x1p-14F)) {
    rounded = shift_to_nearest_even(magnitude - kFp32ToFp16Rebias, 13);
  } else {
    // Floats above 0.5 are as far apart as fp16's subnormals, so the addition does the rounding.
    rounded = same_bits<uint32_t>(same_bits<float>(magnitude) + 0.5F) - same_bits<uint32_t>(0.5F);
  }
  result.bits = static_cast<uint16_t>(rounded | ((bits >> 16) & 0x8000));
}

MEZZO_KERNEL_INLINE void narrow(float value, Bf16& result) {
  const auto bits = same_bits<uint32_t>(value);
  // Rounding would turn some NaNs into inf or zero.
  const bool is_nan = (bits & 0x7fffffff) > kFp32Infinity;
  result.bits = static_cast<uint16_t>(is_nan ? 0x7fc0 : shift_to_nearest_even(bits, 16));
}

#endif

}  // namespace mezzo::kernels
