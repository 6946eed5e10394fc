// Row reductions over rows that are longer than a tile.
#pragma once

#include "cpu/fused_loops.h"
#include "cpu/fused_tiling.h"
#include "mezzo/kernels/cpu.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused {

/// Passes over each row once for each level of reductions, and once more for the stores. A pass
/// computes the values that it needs again, and loads the results of earlier reductions.
void run_long_rows(const Loops& loops, const Program& program, const Tiling& tiling,
                   const ParallelFor& parallel_for);

}  // namespace mezzo::kernels::fused
