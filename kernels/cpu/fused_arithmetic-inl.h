// The vector loops that compute. It has no guard, since it is compiled once for each target.
#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "cpu/fused_loops.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::fused_loops {

using Compute = fused::Loops::Compute;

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

/// A formula says what a loop computes from the next vector of each operand.
template <Op kOp>
struct Single {
  static constexpr int kOperands = operand_count(kOp);
  static HWY_INLINE Vector of(Vector a, Vector b, Vector c) { return evaluate<kOp>(a, b, c); }
};

template <Op kFirst, Op kSecond, bool kSwapped = false>
struct Pair {
  static constexpr int kOperands = 1 + operand_count(kSecond);
  static HWY_INLINE Vector of(Vector a, Vector b, Vector c) {
    const Vector first = evaluate<kFirst>(a, b, b);
    return kSwapped ? evaluate<kSecond>(c, first, c) : evaluate<kSecond>(first, c, c);
  }
};

struct Identity {
  static constexpr int kOperands = 1;
  static HWY_INLINE Vector of(Vector a, Vector /*b*/, Vector /*c*/) { return a; }
};

/// Gives a formula's values along the rows of a tile, a vector at a time.
template <typename Formula>
class Reader {
 public:
  HWY_INLINE Reader(const Operand& a, const Operand& b, const Operand& c)
      : a_(a), b_(Formula::kOperands > 1 ? b : a), c_(Formula::kOperands > 2 ? c : a) {}

  HWY_INLINE Vector next() { return Formula::of(a_.next(), b_.next(), c_.next()); }

  HWY_INLINE void next_row() {
    a_.next_row();
    b_.next_row();
    c_.next_row();
  }

 private:
  struct Position {
    HWY_INLINE explicit Position(const Operand& values)
        : row(values.data),
          at(row),
          row_step(values.row_step),
          step(values.column_step * lanes()) {}

    HWY_INLINE Vector next() {
      const Vector values = hn::LoadU(Floats(), at);
      at += step;
      return values;
    }

    HWY_INLINE void next_row() { at = row += row_step; }

    const float* row;
    const float* at;
    int64_t row_step;
    int64_t step;
  };

  Position a_;
  Position b_;
  Position c_;
};

template <typename Formula>
void map(const Operand& a, const Operand& b, const Operand& c, Target result, int64_t rows,
         int64_t columns) {
  Reader<Formula> values(a, b, c);
  for (; rows > 0; --rows, values.next_row(), result.data += result.row_step) {
    for (int64_t at = 0; at < columns; at += lanes()) {
      hn::StoreU(values.next(), Floats(), result.data + at);
    }
  }
}

template <typename Formula>
void sum_rows(const Operand& a, const Operand& b, const Operand& c, Target result, int64_t rows,
              int64_t columns) {
  // A lane adds this many terms in turn, so that the error grows slowly.
  constexpr int64_t kRun = 16;
  Reader<Formula> terms(a, b, c);
  for (; rows > 0; --rows, terms.next_row(), result.data += result.row_step) {
    Vector sums = all(0);
    int64_t left = columns;
    while (left >= 4 * lanes()) {
      Vector first = all(0);
      Vector second = all(0);
      Vector third = all(0);
      Vector fourth = all(0);
      for (int64_t run = 0; run < kRun && left >= 4 * lanes(); ++run, left -= 4 * lanes()) {
        first = hn::Add(first, terms.next());
        second = hn::Add(second, terms.next());
        third = hn::Add(third, terms.next());
        fourth = hn::Add(fourth, terms.next());
      }
      sums = hn::Add(sums, hn::Add(hn::Add(first, second), hn::Add(third, fourth)));
    }
    for (; left > 0; left -= lanes()) {
      const auto used = hn::FirstN(Floats(), static_cast<size_t>(std::min(left, lanes())));
      sums = hn::Add(sums, hn::IfThenElseZero(used, terms.next()));
    }
    hn::StoreU(all(hn::ReduceSum(Floats(), sums)), Floats(), result.data);
  }
}

inline void maximize_rows(const Operand& a, const Operand& b, const Operand& c, Target result,
                          int64_t rows, int64_t columns) {
  Reader<Identity> terms(a, b, c);
  for (; rows > 0; --rows, terms.next_row(), result.data += result.row_step) {
    Vector largest = all(-INFINITY);
    // What hn::Max does with NaN depends on the target.
    auto has_nan = hn::IsNaN(largest);
    int64_t left = columns;
    for (; left >= 2 * lanes(); left -= 2 * lanes()) {
      const Vector first = terms.next();
      const Vector second = terms.next();
      largest = hn::Max(largest, hn::Max(first, second));
      has_nan = hn::Or(has_nan, hn::IsEitherNaN(first, second));
    }
    for (; left > 0; left -= lanes()) {
      const auto used = hn::FirstN(Floats(), static_cast<size_t>(std::min(left, lanes())));
      const Vector last = hn::IfThenElse(used, terms.next(), largest);
      largest = hn::Max(largest, last);
      has_nan = hn::Or(has_nan, hn::IsNaN(last));
    }
    const float found = hn::AllFalse(Floats(), has_nan) ? hn::ReduceMax(Floats(), largest) : NAN;
    hn::StoreU(all(found), Floats(), result.data);
  }
}

template <Op kOp>
struct Computation {
  static constexpr Compute run = map<Single<kOp>>;
};

template <>
struct Computation<Op::row_sum> {
  static constexpr Compute run = sum_rows<Identity>;
};

template <>
struct Computation<Op::row_max> {
  static constexpr Compute run = maximize_rows;
};

template <Op kFirst>
Compute pair_loop_after(Op second, bool swapped) {
  if (second == Op::add) return map<Pair<kFirst, Op::add>>;
  if (second == Op::multiply) return map<Pair<kFirst, Op::multiply>>;
  if (second == Op::round_bf16) return map<Pair<kFirst, Op::round_bf16>>;
  if (second != Op::subtract) return nullptr;
  if (swapped) return map<Pair<kFirst, Op::subtract, true>>;
  return map<Pair<kFirst, Op::subtract>>;
}

inline Compute pair_loop(Op first, Op second, bool swapped) {
  if (first == Op::multiply && second == Op::row_sum) return sum_rows<Single<Op::multiply>>;
  if (first == Op::add) return pair_loop_after<Op::add>(second, swapped);
  if (first == Op::subtract) return pair_loop_after<Op::subtract>(second, swapped);
  if (first == Op::multiply) return pair_loop_after<Op::multiply>(second, swapped);
  return nullptr;
}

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
