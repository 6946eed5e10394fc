// A fused kernel, as plain data: a list of instructions that runs for each point of a space.
//
// The space's dimensions form three groups: batches, then rows, then columns. A row reduction runs
// over the columns, and later instructions may use its result. A column sum runs over the rows of
// each batch, and can only be stored. Every value is fp32, and a truth value is 0 or 1.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace mezzo::kernels::fused {

inline constexpr int kMaxDimensions = 8;
inline constexpr int kMaxInstructions = 160;
inline constexpr int kMaxInputs = 24;
inline constexpr int kMaxOutputs = 10;
inline constexpr int kMaxGuards = 8;

/// A type in memory. A `boolean` is one byte, which is stored as `value != 0`.
enum class Element : int8_t { fp32, fp16, bf16, boolean };

/// Each follows IEEE 754 for NaN, infinities and signed zeros, as LibTorch's op of that name does.
/// The elementary functions are within a few units in the last place, for any argument.
enum class Op : int8_t {
  load,      ///< `inputs[index]`
  constant,  ///< `constant`
  inside,    ///< Whether `guards[index]` holds.
  // Of one operand:
  round_fp16,
  round_bf16,
  negate,
  absolute,
  square_root,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  sigmoid,
  erf,
  row_sum,
  row_max,  ///< NaN if any term is.
  // Of two:
  add,
  subtract,
  multiply,
  divide,
  maximum,  ///< NaN if either is, like `minimum`.
  minimum,
  less,
  less_equal,
  equal,
  not_equal,
  // Of three:
  multiply_add,  ///< `a * b + c`. No other product may be contracted with a sum.
  select,        ///< `a != 0 ? b : c`
};

constexpr int operand_count(Op op) {
  if (op < Op::round_fp16) return 0;
  if (op < Op::add) return 1;
  return op < Op::multiply_add ? 2 : 3;
}

struct Instruction {
  Op op = Op::constant;
  /// The positions of earlier instructions.
  std::array<int16_t, 3> operands{};
  int16_t index = 0;
  float constant = 0;
};

/// `offset + sum(strides[d] * point[d])`. Strides are not negative, but the offset may be.
struct Affine {
  int64_t offset = 0;
  std::array<int64_t, kMaxDimensions> strides{};
};

/// Holds where `0 <= position < size`. Guards choose between the parts of a concatenation.
struct Guard {
  Affine position;
  int64_t size = 0;
};

struct Input {
  const void* data = nullptr;
  Element type = Element::fp32;
  Affine address;  ///< In elements.
  /// One bit for each guard. Unless all of these hold, the load gives 0 and must not touch memory.
  uint32_t guards = 0;
};

enum class Store : int8_t {
  each,        ///< At every point.
  row,         ///< Once a row. Neither the value nor the address varies over the columns.
  column_sum,  ///< The value's sum over the rows of a batch, over which the address does not vary.
};

/// No two stores have one address. The memory overlaps no input, except that a store of `each` may
/// have the very address of an input, if the program has no reduction.
struct Output {
  void* data = nullptr;
  Element type = Element::fp32;
  Affine address;
  Store store = Store::each;
  int16_t value = 0;  ///< The position of an instruction.
};

struct Program {
  /// The outermost first. None is 0. Any group may be empty. In a program with no row reduction
  /// whose stores are all `each`, the groups mean nothing.
  std::vector<int64_t> sizes;
  int first_row_dimension = 0;
  int first_column_dimension = 0;

  std::vector<Instruction> instructions;
  std::vector<Guard> guards;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
};

}  // namespace mezzo::kernels::fused
