// Questions about a program's space, which the parts of the CPU executor share.
#pragma once

#include <algorithm>
#include <cstdint>

#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused {

/// One bit for each dimension.
using Dimensions = uint32_t;

/// Stands for a group that is empty. It has size 1, and nothing varies over it.
inline constexpr int kNoDimension = kMaxDimensions;

constexpr Dimensions bit(int dimension) { return 1U << dimension; }
constexpr Dimensions bits(int first, int end) { return bit(end) - bit(first); }
constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
constexpr bool is_reduction(Op op) { return op == Op::row_sum || op == Op::row_max; }

inline int rank_of(const Program& program) { return static_cast<int>(program.sizes.size()); }

inline int64_t count_points(const Program& program, int first, int end) {
  int64_t count = 1;
  for (int d = first; d < end; ++d) count *= program.sizes[d];
  return count;
}

inline int64_t count_points(const Program& program) {
  return count_points(program, 0, rank_of(program));
}

inline int64_t stride_of(const Affine& affine, int dimension) {
  return dimension == kNoDimension ? 0 : affine.strides[dimension];
}

inline Dimensions dimensions_of(const Affine& affine) {
  Dimensions result = 0;
  for (int d = 0; d < kMaxDimensions; ++d) result |= affine.strides[d] != 0 ? bit(d) : 0;
  return result;
}

inline Dimensions dimensions_of_guards(const Program& program, uint32_t guards) {
  Dimensions result = 0;
  for (int index = 0; guards >> index != 0; ++index) {
    if ((guards >> index & 1) != 0) result |= dimensions_of(program.guards[index].position);
  }
  return result;
}

inline bool has_reduction(const Program& program) {
  return std::any_of(program.instructions.begin(), program.instructions.end(),
                     [](const Instruction& instruction) { return is_reduction(instruction.op); });
}

inline bool has_store(const Program& program, Store store) {
  return std::any_of(program.outputs.begin(), program.outputs.end(),
                     [&](const Output& output) { return output.store == store; });
}

/// Whether the groups mean nothing.
inline bool is_pointwise(const Program& program) {
  return !has_reduction(program) && !has_store(program, Store::row) &&
         !has_store(program, Store::column_sum);
}

template <typename AnyProgram, typename Visit>
void visit_affines(AnyProgram& program, const Visit& visit) {
  for (auto& guard : program.guards) visit(guard.position);
  for (auto& input : program.inputs) visit(input.address);
  for (auto& output : program.outputs) visit(output.address);
}

}  // namespace mezzo::kernels::fused
