// Collects a fused kernel's instructions, and leaves out those that repeat or change nothing.
#pragma once

#include <vector>

#include "autocast/fusion/graph/space.h"

namespace mezzo::detail::autocast::graph {

/// The functions that add an instruction return its position.
class ProgramWriter {
 public:
  int constant(float value);
  int load(const void* data, c10::ScalarType type, const Affine& address, uint32_t guards);
  int apply(Op op, c10::ArrayRef<int> operands);
  int round(int value, c10::ScalarType type);

  /// Returns the guard's number.
  int guard(const Affine& position, int64_t size);
  int inside(int guard);

  void store(int value, c10::ScalarType type, const Affine& address, kernels::fused::Store store);

  int length() const { return static_cast<int>(program_.instructions.size()); }
  size_t input_count() const { return program_.inputs.size(); }
  /// Whether the program is within the kernels' limits.
  bool fits() const;
  /// The part of `amount` that falls where the guards hold.
  int64_t share_inside(uint32_t guards, const Space& space, int64_t amount) const;

  kernels::fused::Program finish(c10::IntArrayRef sizes, int first_row, int first_column) &&;

 private:
  int add(const kernels::fused::Instruction& instruction, c10::ScalarType exact_type);
  void drop_unused_instructions();
  void merge_loops();

  kernels::fused::Program program_;
  /// For each instruction, the narrowest type that is known to hold its values.
  std::vector<c10::ScalarType> exact_types_;
};

}  // namespace mezzo::detail::autocast::graph
