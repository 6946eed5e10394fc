#pragma once

#include "cuda/fused/plan.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused::gpu {

/// Fills in the plan's steps, operands and dimensions. It drops what no output needs, and orders
/// and merges the dimensions, so that programs that differ only in such things share a kernel.
void describe_space(const Program& program, Plan& plan);

/// The bytes that an operand touches, which say how much its layout matters.
double traffic_of(const Plan& plan, int operand);

}  // namespace mezzo::kernels::fused::gpu
