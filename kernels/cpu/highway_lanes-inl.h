// The formulas on Highway vectors. It has no guard, since it is compiled once for each target.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/element_types.h"
#include "common/row_sums.h"
#include "ops/kernel_inline.h"
#include "ops/operations.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Equal, or both NaN.
template <typename Values>
HWY_INLINE auto same(Values a, Values b) {
  return hn::Or(hn::Eq(a, b), hn::And(hn::IsNaN(a), hn::IsNaN(b)));
}

struct AllLanes {
  template <typename Tag>
  HWY_INLINE auto read(Tag tag, const hn::TFromD<Tag>* source) const {
    return hn::LoadU(tag, source);
  }

  template <typename Tag>
  HWY_INLINE void write(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* target) const {
    hn::StoreU(values, tag, target);
  }

  template <typename Values>
  HWY_INLINE Values padded(Values values, float /*padding*/) const {
    return values;
  }
};

/// The end of a row. The memory of the other lanes is not touched.
struct FirstLanes {
  size_t count;

  template <typename Tag>
  HWY_INLINE auto read(Tag tag, const hn::TFromD<Tag>* source) const {
    return hn::LoadN(tag, source, count);
  }

  template <typename Tag>
  HWY_INLINE void write(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* target) const {
    hn::StoreN(values, tag, target, count);
  }

  /// With `padding` in the other lanes.
  template <typename Values>
  HWY_INLINE Values padded(Values values, float padding) const {
    const hn::DFromV<Values> floats;
    return hn::IfThenElse(hn::FirstN(floats, count), values, hn::Set(floats, padding));
  }
};

template <typename Floats, typename Used = AllLanes>
struct Lanes : Used {
  using Used::read;
  using Used::write;
  using Values = hn::Vec<Floats>;
  using Words = hn::RebindToUnsigned<Floats>;
  using HalfWords = hn::Rebind<uint16_t, Floats>;
  using Halves = hn::Rebind<hwy::float16_t, Floats>;

  HWY_INLINE int64_t width() const { return static_cast<int64_t>(hn::Lanes(Floats())); }

  HWY_INLINE Values all(float value) const { return hn::Set(Floats(), value); }

  HWY_INLINE Values load(const float* source) const { return read(Floats(), source); }

  HWY_INLINE Values load(const Fp16* source) const {
    const auto halves = hn::BitCast(Halves(), read(HalfWords(), &source->bits));
    const Values values = hn::PromoteTo(Floats(), halves);
#if HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C))
    return values;
#else
    // Highway's software conversion reads inf and NaN as numbers from 65536 up.
    const auto is_special = hn::Ge(hn::Abs(values), all(65536));
    return hn::Or(values, hn::IfThenElseZero(is_special, hn::Inf(Floats())));
#endif
  }

  HWY_INLINE Values load(const Bf16* source) const {
    const auto words = hn::PromoteTo(Words(), read(HalfWords(), &source->bits));
    return hn::BitCast(Floats(), hn::ShiftLeft<16>(words));
  }

  /// See SplitRows.
  HWY_INLINE Values load(const Bf16* high, const int16_t* low) const {
    const hn::RebindToSigned<Floats> integers;
    const auto rest = hn::PromoteTo(integers, read(hn::Rebind<int16_t, Floats>(), low));
    return hn::BitCast(Floats(), hn::Add(hn::BitCast(integers, load(high)), rest));
  }

  HWY_INLINE void store(Values values, float* target) const { write(values, Floats(), target); }

  HWY_INLINE void store(Values values, Fp16* target) const {
    write(hn::BitCast(HalfWords(), hn::DemoteTo(Halves(), values)), HalfWords(), &target->bits);
  }

  // Rounds in integers, because the AVX512-BF16 instruction behind DemoteTo flushes subnormals.
  HWY_INLINE void store(Values values, Bf16* target) const {
    const auto bits = hn::BitCast(Words(), hn::IfThenElse(hn::IsNaN(values), all(NAN), values));
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(Words(), 0x7fff)), odd));
    write(hn::TruncateTo(HalfWords(), rounded), HalfWords(), &target->bits);
  }

  /// What a store to `Element` and a load would give.
  template <typename Element>
  HWY_INLINE Values round_like(Values values, Element /*type*/) const {
    Element rounded[hn::MaxLanes(Floats())];
    store(values, rounded);
    return load(rounded);
  }

  HWY_INLINE bool all_same(Values a, Values b) const { return hn::AllTrue(Floats(), same(a, b)); }

  /// Changes nothing if there is no such lane.
  HWY_INLINE Values add_to_lane(Values values, int64_t lane, float addend) const {
    if (HWY_LIKELY(lane < 0 || lane >= width())) return values;
    const auto chosen = hn::Eq(hn::Iota(Floats(), 0), all(static_cast<float>(lane)));
    return hn::IfThenElse(chosen, hn::Add(values, all(addend)), values);
  }

  /// Asks for the memory `ahead` elements further on, which need not exist.
  template <typename Element>
  HWY_INLINE void prefetch(const Element* source, int64_t ahead) const {
    hwy::Prefetch(source + ahead);
  }

  HWY_INLINE void copy(const uint8_t* source, uint8_t* target) const {
    std::memcpy(target, source, hn::Lanes(Floats()));
  }
};

template <typename Values>
HWY_INLINE Values add(Values a, Values b) {
  return hn::Add(a, b);
}

template <typename Values>
HWY_INLINE Values subtract(Values a, Values b) {
  return hn::Sub(a, b);
}

template <typename Values>
HWY_INLINE Values multiply(Values a, Values b) {
  return hn::Mul(a, b);
}

template <typename Values>
HWY_INLINE Values multiply_add(Values a, Values b, Values addend) {
  return hn::MulAdd(a, b, addend);
}

template <typename Values>
HWY_INLINE Values divide(Values a, Values b) {
  return hn::Div(a, b);
}

template <typename Values>
HWY_INLINE Values square_root(Values a) {
  return hn::Sqrt(a);
}

/// For values up to 0, as 2^whole * 2^fraction. It keeps NaN, and gives 0 for subnormal results.
template <typename Values>
HWY_INLINE Values exp_of_negatives(Values a) {
  const hn::DFromV<Values> floats;
  const hn::RebindToUnsigned<decltype(floats)> words;
  const Values log2_e = hn::Set(floats, 1.44269504F);
  // Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent.
  const Values rounder = hn::Set(floats, 0x1.8p23F + 127);
  const Values rounded = hn::MulAdd(a, log2_e, rounder);
  const Values fraction = hn::MulAdd(a, log2_e, hn::Sub(rounder, rounded));
  // A minimax fit of 2^x on [-0.5, 0.5], exact at 0, with a relative error of 1e-7.
  Values power = hn::Set(floats, 0.00132647355F);
  power = hn::MulAdd(power, fraction, hn::Set(floats, 0.00967151765F));
  power = hn::MulAdd(power, fraction, hn::Set(floats, 0.0555073395F));
  power = hn::MulAdd(power, fraction, hn::Set(floats, 0.240222424F));
  power = hn::MulAdd(power, fraction, hn::Set(floats, 0.693147004F));
  power = hn::MulAdd(power, fraction, hn::Set(floats, 1));
  const Values whole_power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(words, rounded)));
  const auto kept = hn::Not(hn::Lt(a, hn::Set(floats, -87.3F)));
  return hn::IfThenElseZero(kept, hn::Mul(power, whole_power));
}

template <typename Values>
HWY_INLINE Values max_or_nan(Values a, Values b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

template <typename Values>
HWY_INLINE Values sign_or_nan(Values a) {
  const hn::DFromV<Values> floats;
  return hn::IfThenElse(hn::Gt(hn::Abs(a), hn::Zero(floats)), hn::CopySign(hn::Set(floats, 1), a),
                        a);
}

template <typename Values>
HWY_INLINE Values if_same(Values a, Values b, Values yes, Values no) {
  return hn::IfThenElse(same(a, b), yes, no);
}

#include "ops/formulas-inl.h"
#include "ops/row_formulas-inl.h"

}  // namespace mezzo::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
