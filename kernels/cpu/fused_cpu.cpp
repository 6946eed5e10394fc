#include "mezzo/kernels/fused_cpu.h"

#include <vector>

#include "cpu/fused_long_rows.h"
#include "cpu/fused_loops.h"
#include "cpu/fused_plan.h"
#include "cpu/fused_simplify.h"
#include "cpu/fused_tiling.h"
#include "cpu/fused_walker.h"

namespace mezzo::kernels::fused {

void run_with(const Loops& loops, const Program& program, const ParallelFor& parallel_for) {
  if (program.outputs.empty()) return;
  Program simple = program;
  simplify(simple);
  arrange_dimensions(simple);
  const std::vector<Program> parts = cut_at_guard(simple);
  for (const Program& part : parts) run_with(loops, part, parallel_for);
  if (!parts.empty()) return;
  const Tiling tiling = choose_tiling(simple);
  if (tiling.pieces > 1 && has_reduction(simple)) {
    return run_long_rows(loops, simple, tiling, parallel_for);
  }
  run_plan(Plan(simple, tiling, loops), parallel_for);
}

void run_on_cpu(const Program& program, const ParallelFor& parallel_for) {
#ifdef MEZZO_WITH_HIGHWAY
  run_with(highway_loops(), program, parallel_for);
#else
  run_with(scalar_loops(), program, parallel_for);
#endif
}

}  // namespace mezzo::kernels::fused
