// Plain loops for fused programs, for builds without Highway.
#include <cmath>
#include <cstdint>

#include "cpu/fused_elements.h"
#include "cpu/fused_loops.h"
#include "cpu/fused_ops.h"

namespace mezzo::kernels::fused {
namespace {

float element(const Operand& values, int64_t row, int64_t column) {
  return values.data[row * values.row_step + column * values.column_step];
}

template <typename Type>
float round_to(float value) {
  Type rounded;
  narrow(value, rounded);
  return widen(rounded);
}

float larger(float a, float b) { return a > b || std::isnan(a) ? a : b; }

template <Op kOp>
float evaluate(float a, float b, float c) {
  if constexpr (kOp == Op::round_fp16) return round_to<Fp16>(a);
  if constexpr (kOp == Op::round_bf16) return round_to<Bf16>(a);
  if constexpr (kOp == Op::negate) return -a;
  if constexpr (kOp == Op::absolute) return std::abs(a);
  if constexpr (kOp == Op::square_root) return std::sqrt(a);
  if constexpr (kOp == Op::exp) return std::exp(a);
  if constexpr (kOp == Op::expm1) return std::expm1(a);
  if constexpr (kOp == Op::log) return std::log(a);
  if constexpr (kOp == Op::log1p) return std::log1p(a);
  if constexpr (kOp == Op::sin) return std::sin(a);
  if constexpr (kOp == Op::cos) return std::cos(a);
  if constexpr (kOp == Op::tanh) return std::tanh(a);
  if constexpr (kOp == Op::sigmoid) {
    const float power = std::exp(-std::abs(a));
    return (a < 0 ? power : 1) / (1 + power);
  }
  if constexpr (kOp == Op::erf) return std::erf(a);
  if constexpr (kOp == Op::add) return a + b;
  if constexpr (kOp == Op::subtract) return a - b;
  if constexpr (kOp == Op::multiply) return a * b;
  if constexpr (kOp == Op::divide) return a / b;
  if constexpr (kOp == Op::maximum) return larger(a, b);
  if constexpr (kOp == Op::minimum) return a < b || std::isnan(a) ? a : b;
  if constexpr (kOp == Op::less) return a < b ? 1 : 0;
  if constexpr (kOp == Op::less_equal) return a <= b ? 1 : 0;
  if constexpr (kOp == Op::equal) return a == b ? 1 : 0;
  if constexpr (kOp == Op::not_equal) return a != b ? 1 : 0;
  if constexpr (kOp == Op::multiply_add) return a * b + c;
  if constexpr (kOp == Op::select) return a != 0 ? b : c;
}

template <Op kOp>
struct Computation {
  static void run(const Operand& a, const Operand& b, const Operand& c, Target result, int64_t rows,
                  int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      float* const results = result.data + row * result.row_step;
      if constexpr (kOp == Op::row_sum) {
        double sum = 0;
        for (int64_t at = 0; at < columns; ++at) sum += element(a, row, at);
        *results = static_cast<float>(sum);
      } else if constexpr (kOp == Op::row_max) {
        float largest = -INFINITY;
        for (int64_t at = 0; at < columns; ++at) largest = larger(largest, element(a, row, at));
        *results = largest;
      } else {
        for (int64_t at = 0; at < columns; ++at) {
          results[at] =
              evaluate<kOp>(element(a, row, at), operand_count(kOp) > 1 ? element(b, row, at) : 0,
                            operand_count(kOp) > 2 ? element(c, row, at) : 0);
        }
      }
    }
  }
};

template <typename Type>
void load(const Plane& source, Target result, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const Type* elements = static_cast<const Type*>(source.data) + row * source.row_stride;
    for (int64_t at = 0; at < columns; ++at) {
      result.data[row * result.row_step + at] = widen(elements[at * source.column_stride]);
    }
  }
}

template <typename Type>
void store(const Operand& values, const Plane& target, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    Type* elements = static_cast<Type*>(target.data) + row * target.row_stride;
    for (int64_t at = 0; at < columns; ++at) {
      narrow(element(values, row, at), elements[at * target.column_stride]);
    }
  }
}

void add_rows(const Operand& values, float* sums, int64_t rows, int64_t columns) {
  for (int64_t at = 0; at < columns; ++at) {
    double sum = sums[at];
    for (int64_t row = 0; row < rows; ++row) sum += element(values, row, at);
    sums[at] = static_cast<float>(sum);
  }
}

void transpose(const Operand& values, Target result, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = 0; at < columns; ++at) {
      result.data[at * result.row_step + row] = element(values, row, at);
    }
  }
}

Loops::Compute no_pair(Op /*first*/, Op /*second*/, bool /*swapped*/) { return nullptr; }

Loops::Load load_of(Element type) {
  return visit_element(type, [](auto value) { return &load<decltype(value)>; });
}

Loops::Write store_of(Element type) {
  return visit_element(type, [](auto value) { return &store<decltype(value)>; });
}

}  // namespace

const Loops& scalar_loops() {
  static constexpr Loops kLoops = {
      1, loop_of<Computation>, no_pair, load_of, store_of, add_rows, transpose};
  return kLoops;
}

}  // namespace mezzo::kernels::fused
