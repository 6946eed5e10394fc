#pragma once

#include <string>

#include "cuda/fused/structure.h"

namespace mezzo::kernels::fused::gpu {

/// CUDA C++ that defines a plan's kernels. It must be compiled without contraction.
std::string generate_source(const Structure& structure);

/// Of the kernel at this place in the plan.
std::string kernel_name(int index);

}  // namespace mezzo::kernels::fused::gpu
