#include "support/numbers.h"

#include <algorithm>
#include <cmath>

namespace mezzo::kernels::test {
namespace {

struct Format {
  const char* name;
  int exponent_bits;
  int fraction_bits;

  int max_exponent() const { return (1 << (exponent_bits - 1)) - 1; }
  int min_exponent() const { return 1 - max_exponent(); }
  uint32_t sign_bit() const { return 1U << (exponent_bits + fraction_bits); }
  uint32_t infinity() const { return sign_bit() - (1U << fraction_bits); }
  int exponent_of(double value) const { return std::max(std::ilogb(value), min_exponent()); }
};

Format format_of(Dtype dtype) {
  if (dtype == Dtype::fp32) return {"fp32", 8, 23};
  return dtype == Dtype::fp16 ? Format{"fp16", 5, 10} : Format{"bf16", 8, 7};
}

}  // namespace

const char* name_of(Dtype dtype) { return format_of(dtype).name; }
size_t size_of(Dtype dtype) { return dtype == Dtype::fp32 ? 4 : 2; }
double largest(Dtype dtype) { return decode(dtype, format_of(dtype).infinity() - 1); }
double smallest(Dtype dtype) { return decode(dtype, 1); }

double round_to(Dtype dtype, double value) {
  if (!std::isfinite(value)) return value;
  const Format format = format_of(dtype);
  const double spacing = std::ldexp(1, format.exponent_of(value) - format.fraction_bits);
  const double rounded = std::nearbyint(value / spacing) * spacing;
  return std::ilogb(rounded) > format.max_exponent() ? std::copysign(kInf, value) : rounded;
}

double decode(Dtype dtype, uint32_t bits) {
  const Format format = format_of(dtype);
  const double sign = (bits & format.sign_bit()) != 0 ? -1 : 1;
  const uint32_t magnitude = bits & (format.sign_bit() - 1);
  if (magnitude >= format.infinity()) return magnitude == format.infinity() ? sign * kInf : kNan;
  // Subnormals and the first normal binade are spaced alike.
  const uint32_t binade = std::max(magnitude >> format.fraction_bits, 1U) - 1;
  return sign * std::ldexp(magnitude - (binade << format.fraction_bits),
                           static_cast<int>(binade) + format.min_exponent() - format.fraction_bits);
}

uint32_t encode(Dtype dtype, double value) {
  const Format format = format_of(dtype);
  const uint32_t sign = std::signbit(value) ? format.sign_bit() : 0;
  const double magnitude = std::abs(round_to(dtype, value));
  if (std::isnan(magnitude)) return format.sign_bit() - 1;
  if (std::isinf(magnitude)) return sign | format.infinity();
  const int exponent = format.exponent_of(magnitude);
  const auto binade = static_cast<uint32_t>(exponent - format.min_exponent());
  const auto steps = static_cast<uint32_t>(std::ldexp(magnitude, format.fraction_bits - exponent));
  return sign | ((binade << format.fraction_bits) + steps);
}

}  // namespace mezzo::kernels::test
