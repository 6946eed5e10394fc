// Tests of whether a 16-bit kernel gave what fp32 gives for the same operands. A test's result is
// empty if the values are inconclusive, as when they are all zero or have overflowed.
#pragma once

#include "autocast/precision/kernel_verdicts.h"

namespace mezzo::detail::autocast {

using Values = c10::ArrayRef<c10::IValue>;
using KernelTest = std::optional<KernelVerdict> (*)(const c10::OperatorHandle& op, Values arguments,
                                                    Values results);

/// `op` on fp32 copies of its 16-bit arguments.
torch::jit::Stack call_in_fp32(const c10::OperatorHandle& op, Values arguments);

std::optional<KernelVerdict> test_by_repeating(const c10::OperatorHandle& op, Values arguments,
                                               Values results);
/// For `mm`, `bmm`, `addmm` and `baddbmm`. It needs no fp32 product: (AB)v must equal A(Bv).
std::optional<KernelVerdict> test_by_projecting(const c10::OperatorHandle& op, Values arguments,
                                                Values results);
/// For a convolution, forward or backward. It repeats a part of the batch at a time.
std::optional<KernelVerdict> test_convolution(const c10::OperatorHandle& op, Values arguments,
                                              Values results);

/// For attention and recurrent layers, whose kernels hand workspaces from forward to backward. It
/// runs the whole op in both types, with a backward pass if any argument wants a gradient.
/// `arguments` have been lowered, and ask for no dropout.
std::optional<KernelVerdict> test_with_autograd(const c10::OperatorHandle& op, Values arguments);

}  // namespace mezzo::detail::autocast
