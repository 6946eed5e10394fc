// Elementary functions on Highway vectors, for any argument. Those of hwy/contrib/math hold only
// on part of the range. It has no guard, since it is compiled once for each target.
#include <hwy/highway.h>

#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::elementary {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;

/// Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent.
inline constexpr float kRounder = 0x1.8p23F + 127;
/// The first has so few digits that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }
HWY_INLINE hn::Vec<Integers> bits_of(Vector x) { return hn::BitCast(Integers(), x); }
HWY_INLINE Vector from_bits(hn::Vec<Integers> bits) { return hn::BitCast(Floats(), bits); }

/// Keeps NaN, which hn::Min does only on some targets.
HWY_INLINE Vector at_most(Vector x, float limit) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  return hn::Min(all(limit), x);
#else
  return hn::IfThenElse(hn::Gt(x, all(limit)), all(limit), x);
#endif
}

/// The constant term comes first.
template <typename... Rest>
HWY_INLINE Vector polynomial(Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, all(first));
  }
}

/// 2^n, from n + kRounder.
HWY_INLINE Vector power_of_two(Vector rounded) {
  return from_bits(hn::ShiftLeft<23>(bits_of(rounded)));
}

/// Writes exp(x) as 2^n * (1 + result), and sets `rounded` to n + kRounder.
HWY_INLINE Vector split_exp(Vector x, Vector& rounded) {
  rounded = hn::MulAdd(x, all(1.44269504F), all(kRounder));
  const Vector n = hn::Sub(rounded, all(kRounder));
  const Vector rest = hn::NegMulAdd(n, all(kLn2Low), hn::NegMulAdd(n, all(kLn2High), x));
  // A minimax fit, with a relative error of 1.4e-8.
  const Vector tail =
      polynomial(rest, 0.49999997F, 0.16666545F, 0.041667439F, 0.0083664516F, 0.001387047F);
  return hn::MulAdd(hn::Mul(rest, rest), tail, rest);
}

/// For arguments up to 89.
HWY_INLINE Vector bounded_exp(Vector x) {
  // Masked scores are common, and a product that underflows is slow on some processors.
  const auto vanishes = hn::Lt(x, all(-104));
  Vector rounded;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Vector power = hn::Add(split_exp(x, rounded), all(1));
  const Vector n = hn::Sub(rounded, all(kRounder));
  return Vector{_mm512_maskz_scalef_ps(hn::Not(vanishes).raw, power.raw, n.raw)};
#else
  const Vector fraction = split_exp(hn::IfThenZeroElse(vanishes, x), rounded);
  // 2^n need not be a normal number, so it comes in two factors.
  const auto n = hn::Sub(bits_of(rounded), bits_of(all(kRounder)));
  const auto half = hn::ShiftRight<1>(n);
  const Vector first = from_bits(hn::Add(hn::ShiftLeft<23>(half), bits_of(all(1))));
  const Vector second = from_bits(hn::ShiftLeft<23>(hn::Sub(bits_of(rounded), half)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(hn::MulAdd(fraction, first, first), second));
#endif
}

HWY_INLINE Vector exp(Vector x) { return bounded_exp(at_most(x, 89)); }

HWY_INLINE Vector expm1(Vector x) {
  Vector rounded;
  const Vector fraction =
      split_exp(hn::IfThenElse(hn::Lt(x, all(-20)), all(-20), at_most(x, 89)), rounded);
  // Halved, since n reaches 128.
  const Vector scale = power_of_two(hn::Sub(rounded, all(1)));
  const Vector half = hn::MulAdd(fraction, scale, hn::Sub(scale, all(0.5F)));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), all(0x1p-25F)), x, hn::Add(half, half));
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector power = bounded_exp(hn::Or(x, all(-0.0F)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, all(0)), power, all(1)), hn::Add(power, all(1)));
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = at_most(hn::Abs(x), 10);
  Vector rounded;
  const Vector fraction = split_exp(hn::Add(size, size), rounded);
  const Vector scale = power_of_two(rounded);
  const Vector grown = hn::MulAdd(fraction, scale, hn::Sub(scale, all(1)));
  return hn::CopySignToAbs(hn::Div(grown, hn::Add(grown, all(2))), x);
}

/// As 1 - 2^(x * P(x)), which needs one formula for all arguments, and reaches 1 exactly.
HWY_INLINE Vector erf(Vector x) {
  const Vector size = at_most(hn::Abs(x), 4);
  // Minimax fits, which move the result by 3.9e-8 and 1.3e-8 of itself.
  const Vector slope =
      polynomial(size, -1.62790704F, -0.918444574F, -0.148323163F, 0.0278589875F, -0.000277778163F,
                 -0.00181668776F, 0.000552429236F, -5.89565898e-05F);
  const Vector rounded = hn::MulAdd(size, slope, all(kRounder));
  const Vector rest = hn::MulAdd(size, slope, hn::Sub(all(kRounder), rounded));
  const Vector growth = polynomial(rest, 0.693147182F, 0.240226492F, 0.0555036739F, 0.0096183084F,
                                   0.00133873976F, 0.000153830391F);
  const Vector scale = power_of_two(rounded);
  return hn::CopySign(hn::NegMulAdd(hn::Mul(rest, scale), growth, hn::Sub(all(1), scale)), x);
}

HWY_INLINE Vector log(Vector x) {
  const auto is_subnormal = hn::Lt(x, all(FLT_MIN));
  const auto bits = bits_of(hn::IfThenElse(is_subnormal, hn::Mul(x, all(0x1p23F)), x));
  // x is 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, bits_of(all(0.70710678F))));
  const Vector f = hn::Sub(from_bits(hn::Sub(bits, hn::ShiftLeft<23>(exponent))), all(1));
  const Vector n =
      hn::Sub(hn::ConvertTo(Floats(), exponent), hn::IfThenElseZero(is_subnormal, all(23)));
  // The series of 2 * atanh(s), whose first term is f - s * f.
  const Vector s = hn::Div(f, hn::Add(f, all(2)));
  const Vector square = hn::Mul(s, s);
  const Vector tail = polynomial(square, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  const Vector small = hn::NegMulAdd(s, hn::NegMulAdd(square, tail, f), f);
  const Vector result = hn::MulAdd(n, all(kLn2High), hn::MulAdd(n, all(kLn2Low), small));
  const Vector of_others = hn::IfThenElse(hn::Eq(x, all(0)), all(-INFINITY), all(NAN));
  return hn::IfThenElse(hn::Gt(x, all(0)), hn::IfThenElse(hn::IsInf(x), x, result), of_others);
}

HWY_INLINE Vector log1p(Vector x) {
  const Vector sum = hn::Add(x, all(1));
  const Vector result = log(sum);
  const Vector lost = hn::Div(hn::Sub(x, hn::Sub(sum, all(1))), sum);
  return hn::IfThenElse(hn::Eq(sum, all(1)), x,
                        hn::Add(result, hn::IfThenElseZero(hn::IsFinite(result), lost)));
}

/// Lane by lane, since the C library has all the digits of pi that huge arguments need.
HWY_NOINLINE inline Vector slow_sine(Vector x, int quarter_turns) {
  float lanes[hn::MaxLanes(Floats())];
  hn::StoreU(x, Floats(), lanes);
  for (size_t at = 0; at < hn::Lanes(Floats()); ++at) {
    lanes[at] = quarter_turns == 0 ? std::sin(lanes[at]) : std::cos(lanes[at]);
  }
  return hn::LoadU(Floats(), lanes);
}

/// sin(x + quarter_turns * pi / 2), for 0 or 1 of them.
HWY_INLINE Vector sine(Vector x, int quarter_turns) {
  const Vector rounded = hn::MulAdd(x, all(0.636619772F), all(0x1.8p23F));
  const Vector n = hn::Sub(rounded, all(0x1.8p23F));
  // In fp64, since most digits cancel near a multiple of pi / 2.
  const hn::Repartition<double, Floats> doubles;
  const hn::Half<Floats> halves;
  const auto lower =
      hn::NegMulAdd(hn::PromoteLowerTo(doubles, n), hn::Set(doubles, 0x1.0b4611a626331p-34),
                    hn::NegMulAdd(hn::PromoteLowerTo(doubles, n), hn::Set(doubles, 0x1.921fb544p0),
                                  hn::PromoteLowerTo(doubles, x)));
  const auto upper =
      hn::NegMulAdd(hn::PromoteUpperTo(doubles, n), hn::Set(doubles, 0x1.0b4611a626331p-34),
                    hn::NegMulAdd(hn::PromoteUpperTo(doubles, n), hn::Set(doubles, 0x1.921fb544p0),
                                  hn::PromoteUpperTo(doubles, x)));
  const Vector r = hn::Combine(Floats(), hn::DemoteTo(halves, upper), hn::DemoteTo(halves, lower));
  const Vector square = hn::Mul(r, r);
  const Vector odd =
      hn::MulAdd(hn::Mul(r, square),
                 polynomial(square, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880), r);
  const Vector even =
      polynomial(square, 1, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
  const auto quadrant = hn::Add(bits_of(rounded), hn::Set(Integers(), quarter_turns));
  const auto is_even = hn::RebindMask(Floats(), hn::TestBit(quadrant, hn::Set(Integers(), 1)));
  const Vector sign = hn::And(from_bits(hn::ShiftLeft<30>(quadrant)), all(-0.0F));
  const Vector result = hn::Xor(hn::IfThenElse(is_even, even, hn::CopySign(odd, r)), sign);
  const auto is_huge = hn::Gt(hn::Abs(x), all(0x1p18F));
  if (HWY_LIKELY(hn::AllFalse(Floats(), is_huge))) return result;
  return hn::IfThenElse(is_huge, slow_sine(x, quarter_turns), result);
}

}  // namespace mezzo::kernels::HWY_NAMESPACE::elementary
HWY_AFTER_NAMESPACE();
