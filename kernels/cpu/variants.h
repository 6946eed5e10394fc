// The CPU backends that make_cpu_backend() chooses between.
#pragma once

#include <memory>

#include "mezzo/kernels/cpu.h"

namespace mezzo::kernels::cpu {

std::unique_ptr<Backend> make_scalar_backend(ParallelFor parallel_for);

#ifdef MEZZO_WITH_HIGHWAY
/// Uses the best instruction set that Highway reports at the time of this call.
std::unique_ptr<Backend> make_highway_backend(ParallelFor parallel_for);
#endif

}  // namespace mezzo::kernels::cpu
