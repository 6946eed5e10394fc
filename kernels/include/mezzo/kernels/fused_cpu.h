#pragma once

#include "mezzo/kernels/cpu.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused {

/// The results do not depend on how `parallel_for` shares the work. No state is kept between
/// calls, so threads may call it at once.
void run_on_cpu(const Program& program, const ParallelFor& parallel_for);

}  // namespace mezzo::kernels::fused
