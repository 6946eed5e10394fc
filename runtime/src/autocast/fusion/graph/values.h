// The arithmetic in which formulas are written. Each call adds a node, in fp32, and runs nothing.
#pragma once

#include <c10/util/strides.h>

#include "autocast/fusion/graph/node.h"

namespace mezzo::detail::autocast::graph {

/// A value or a number.
struct Term : Value {
  Term(Value value) : Value(std::move(value)) {}
  Term(double number);
};

/// The operands are broadcast.
Value apply(Op op, std::initializer_list<Value> operands);

inline Value operator+(const Term& a, const Term& b) { return apply(Op::add, {a, b}); }
inline Value operator-(const Term& a, const Term& b) { return apply(Op::subtract, {a, b}); }
inline Value operator*(const Term& a, const Term& b) { return apply(Op::multiply, {a, b}); }
inline Value operator/(const Term& a, const Term& b) { return apply(Op::divide, {a, b}); }
inline Value operator-(const Value& a) { return apply(Op::negate, {a}); }
inline Value less(const Term& a, const Term& b) { return apply(Op::less, {a, b}); }
inline Value less_equal(const Term& a, const Term& b) { return apply(Op::less_equal, {a, b}); }
inline Value equal(const Term& a, const Term& b) { return apply(Op::equal, {a, b}); }
inline Value not_equal(const Term& a, const Term& b) { return apply(Op::not_equal, {a, b}); }
inline Value maximum(const Term& a, const Term& b) { return apply(Op::maximum, {a, b}); }
inline Value minimum(const Term& a, const Term& b) { return apply(Op::minimum, {a, b}); }
inline Value exp(const Value& a) { return apply(Op::exp, {a}); }
inline Value sqrt(const Value& a) { return apply(Op::square_root, {a}); }
inline Value rsqrt(const Value& a) { return 1 / sqrt(a); }
inline Value sigmoid(const Value& a) { return apply(Op::sigmoid, {a}); }
inline Value tanh(const Value& a) { return apply(Op::tanh, {a}); }
inline Value multiply_add(const Term& a, const Term& b, const Term& addend) {
  return apply(Op::multiply_add, {a, b, addend});
}
inline Value where(const Value& condition, const Term& yes, const Term& no) {
  return apply(Op::select, {condition, yes, no});
}

/// These keep the reduced dimensions, with a size of 1.
Value sum(const Value& value, c10::IntArrayRef dimensions);
Value mean(const Value& value, c10::IntArrayRef dimensions);
Value largest(const Value& value, c10::IntArrayRef dimensions);

Value concatenate(c10::ArrayRef<Value> parts, int64_t dimension);
Value batched_product(const Value& a, const Value& b);

Value expand(const Value& value, c10::IntArrayRef sizes);
Value reshape(const Value& value, c10::IntArrayRef sizes);
Value narrow(Value value, int64_t dimension, int64_t start, int64_t length);

/// A new node for `value`, rounded to `type`, with these dense strides.
Value copy_of(const Value& value, c10::ScalarType type, c10::IntArrayRef strides);

/// `value`, rounded to `type`, as all of a node that has these dense strides.
Value laid_out(const Value& value, c10::ScalarType type, c10::IntArrayRef strides);
Value rounded(const Value& value, c10::ScalarType type);

}  // namespace mezzo::detail::autocast::graph
