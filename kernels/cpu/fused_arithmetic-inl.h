// The vector loops that compute. It has no guard, since it is compiled once for each target.
#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "cpu/fused_loops.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::fused_loops {

template <typename Mask>
HWY_INLINE Vector truth(Mask mask) {
  return hn::IfThenElseZero(mask, all(1));
}

template <Op kOp>
HWY_INLINE Vector evaluate(Vector a, Vector b, Vector c) {
  if constexpr (kOp == Op::round_fp16) return Lanes<Floats>().round_like(a, Fp16{});
  if constexpr (kOp == Op::round_bf16) {
    return hn::BitCast(Floats(), hn::And(bf16_in_upper_half(a), hn::Set(Words(), 0xffff0000)));
  }
  if constexpr (kOp == Op::negate) return hn::Neg(a);
  if constexpr (kOp == Op::absolute) return hn::Abs(a);
  if constexpr (kOp == Op::square_root) return hn::Sqrt(a);
  if constexpr (kOp == Op::exp) return elementary::exp(a);
  if constexpr (kOp == Op::expm1) return elementary::expm1(a);
  if constexpr (kOp == Op::log) return elementary::log(a);
  if constexpr (kOp == Op::log1p) return elementary::log1p(a);
  if constexpr (kOp == Op::sin) return elementary::sine(a, 0);
  if constexpr (kOp == Op::cos) return elementary::sine(a, 1);
  if constexpr (kOp == Op::tanh) return elementary::tanh(a);
  if constexpr (kOp == Op::sigmoid) return elementary::sigmoid(a);
  if constexpr (kOp == Op::erf) return elementary::erf(a);
  if constexpr (kOp == Op::add) return hn::Add(a, b);
  if constexpr (kOp == Op::subtract) return hn::Sub(a, b);
  if constexpr (kOp == Op::multiply) return hn::Mul(a, b);
  if constexpr (kOp == Op::divide) return hn::Div(a, b);
  if constexpr (kOp == Op::maximum) return max_or_nan(a, b);
  if constexpr (kOp == Op::minimum) return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
  if constexpr (kOp == Op::less) return truth(hn::Lt(a, b));
  if constexpr (kOp == Op::less_equal) return truth(hn::Le(a, b));
  if constexpr (kOp == Op::equal) return truth(hn::Eq(a, b));
  // Whether hn::Ne holds for NaN depends on the target.
  if constexpr (kOp == Op::not_equal) return hn::IfThenZeroElse(hn::Eq(a, b), all(1));
  if constexpr (kOp == Op::multiply_add) return hn::MulAdd(a, b, c);
  if constexpr (kOp == Op::select) return hn::IfThenElse(hn::Eq(a, all(0)), c, b);
}

/// Reads one row of an operand, a vector at a time.
class Reader {
 public:
  HWY_INLINE Reader(const Operand& values, int64_t row)
      : next_(values.data + row * values.row_step), step_(values.column_step * lanes()) {}

  HWY_INLINE Vector next() {
    const Vector values = hn::LoadU(Floats(), next_);
    next_ += step_;
    return values;
  }

 private:
  const float* next_;
  int64_t step_;
};

template <Op kOp>
struct Computation {
  static void run(const Operand& first, const Operand& second, const Operand& third, Target result,
                  int64_t rows, int64_t columns) {
    // Copies, so that the compiler knows that no store changes them.
    const Operand a = first;
    const Operand b = operand_count(kOp) > 1 ? second : first;
    const Operand c = operand_count(kOp) > 2 ? third : first;
    for (int64_t row = 0; row < rows; ++row) {
      Reader as(a, row);
      Reader bs(b, row);
      Reader cs(c, row);
      float* const results = result.data + row * result.row_step;
      for (int64_t at = 0; at < columns; at += lanes()) {
        hn::StoreU(evaluate<kOp>(as.next(), bs.next(), cs.next()), Floats(), results + at);
      }
    }
  }
};

/// Each lane's share of a row. `kOp` joins two terms, and leaves any term alone with `identity`.
template <Op kOp>
HWY_INLINE Vector reduce_lanes(Reader terms, int64_t columns, Vector identity) {
  // A lane takes this many terms in turn, so that the error of a sum grows slowly.
  constexpr int64_t kRun = 16;
  Vector result = identity;
  while (columns >= 4 * lanes()) {
    Vector a = terms.next();
    Vector b = terms.next();
    Vector c = terms.next();
    Vector d = terms.next();
    columns -= 4 * lanes();
    for (int64_t run = 1; run < kRun && columns >= 4 * lanes(); ++run, columns -= 4 * lanes()) {
      a = evaluate<kOp>(a, terms.next(), a);
      b = evaluate<kOp>(b, terms.next(), b);
      c = evaluate<kOp>(c, terms.next(), c);
      d = evaluate<kOp>(d, terms.next(), d);
    }
    a = evaluate<kOp>(evaluate<kOp>(a, b, a), evaluate<kOp>(c, d, c), a);
    result = evaluate<kOp>(result, a, a);
  }
  for (; columns > 0; columns -= lanes()) {
    const auto used = hn::FirstN(Floats(), static_cast<size_t>(columns));
    result = evaluate<kOp>(result, hn::IfThenElse(used, terms.next(), identity), result);
  }
  return result;
}

template <>
struct Computation<Op::row_sum> {
  static void run(const Operand& terms, const Operand& /*second*/, const Operand& /*third*/,
                  Target result, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      const Vector sums = reduce_lanes<Op::add>(Reader(terms, row), columns, all(0));
      hn::StoreU(all(hn::ReduceSum(Floats(), sums)), Floats(), result.data + row * result.row_step);
    }
  }
};

template <>
struct Computation<Op::row_max> {
  static void run(const Operand& terms, const Operand& /*second*/, const Operand& /*third*/,
                  Target result, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      const Vector most = reduce_lanes<Op::maximum>(Reader(terms, row), columns, all(-INFINITY));
      const bool has_nan = !hn::AllFalse(Floats(), hn::IsNaN(most));
      hn::StoreU(all(has_nan ? NAN : hn::ReduceMax(Floats(), most)), Floats(),
                 result.data + row * result.row_step);
    }
  }
};

inline void add_rows(const Operand& operand, float* sums, int64_t rows, int64_t columns) {
  const Operand values = operand;
  for (int64_t at = 0; at < columns; at += lanes()) {
    const float* terms = values.data + at * values.column_step;
    Vector sum = hn::LoadU(Floats(), terms);
    for (int64_t row = 1; row < rows; ++row) {
      sum = hn::Add(sum, hn::LoadU(Floats(), terms + row * values.row_step));
    }
    hn::StoreU(hn::Add(hn::LoadU(Floats(), sums + at), sum), Floats(), sums + at);
  }
}

}  // namespace mezzo::kernels::HWY_NAMESPACE::fused_loops
HWY_AFTER_NAMESPACE();
