// The programs that the GPU's fused kernels are tested on.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "cuda/fused/plan.h"
#include "support/fused_programs.h"

namespace mezzo::kernels::test {

struct NamedCase {
  std::string name;
  std::function<FusedCase(const Allocate&)> make;
  /// For wherever the test, and not a real device, sets them.
  fused::gpu::Limits limits{2};
};

std::vector<NamedCase> typical_cases();

/// One or more for each layout, and for each kind of access.
std::vector<NamedCase> layout_cases();

/// As many instructions, operands, dimensions or passes as a program may have.
std::vector<NamedCase> largest_cases();

/// The typical programs that have rows, at many lengths and numbers of rows.
std::vector<NamedCase> resized_cases();

std::vector<NamedCase> random_cases(uint32_t first_seed, uint32_t count, int64_t points);

}  // namespace mezzo::kernels::test
