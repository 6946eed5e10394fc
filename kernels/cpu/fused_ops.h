// Finds the loop of an op among the instances of a template.
#pragma once

#include <cstddef>
#include <utility>

#include "cpu/fused_loops.h"

namespace mezzo::kernels::fused {

inline constexpr size_t kFirstComputedOp = static_cast<size_t>(Op::round_fp16);
inline constexpr size_t kComputedOps = static_cast<size_t>(Op::select) + 1 - kFirstComputedOp;

template <template <Op> class Computation, size_t... kIndices>
Loops::Compute loop_among(Op op, std::index_sequence<kIndices...> /*indices*/) {
  static constexpr Loops::Compute kLoops[] = {
      Computation<static_cast<Op>(kFirstComputedOp + kIndices)>::run...};
  return kLoops[static_cast<size_t>(op) - kFirstComputedOp];
}

/// `Computation<op>::run`, for an op that has operands.
template <template <Op> class Computation>
Loops::Compute loop_of(Op op) {
  return loop_among<Computation>(op, std::make_index_sequence<kComputedOps>());
}

}  // namespace mezzo::kernels::fused
