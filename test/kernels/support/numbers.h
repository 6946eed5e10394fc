// Floating-point formats from their definitions, in double precision. Shares nothing with kernels/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "mezzo/kernels/backend.h"

namespace mezzo::kernels::test {

inline constexpr Dtype kDtypes[] = {Dtype::fp32, Dtype::fp16, Dtype::bf16};
inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kNonFinite[] = {kInf, -kInf, kNan};

const char* name_of(Dtype dtype);
size_t size_of(Dtype dtype);
double largest(Dtype dtype);
double smallest(Dtype dtype);

/// The nearest value of `dtype`, with ties to even.
double round_to(Dtype dtype, double value);

double decode(Dtype dtype, uint32_t bits);
uint32_t encode(Dtype dtype, double value);

}  // namespace mezzo::kernels::test
