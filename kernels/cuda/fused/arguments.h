// The one argument of a fused kernel. The same list declares its fields and fills them.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "cuda/fused/plan.h"

namespace mezzo::kernels::fused::gpu {

/// The most that every GPU takes. The largest program needs less.
struct Arguments {
  alignas(8) std::array<std::byte, 4096> bytes;
};

/// `scratch` has the plan's `scratch_bytes`, and is aligned to 16.
void pack_arguments(const Plan& plan, void* scratch, Arguments& arguments);

/// The source of `struct Arguments`, as a kernel sees it.
std::string declare_arguments(const Structure& structure);

}  // namespace mezzo::kernels::fused::gpu
