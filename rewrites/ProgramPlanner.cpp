#include "rewrites/ProgramPlanner.h"

#include "rewrites/LossPlanner.h"
#include "rewrites/ScalingPlanner.h"

using namespace llvm;

namespace mezzo {

std::vector<Decision> planProgram(const ModelAnalysis &Models,
                                  const Policy &Wanted, const Vetoes &Vetoed) {
  const RegionPlan Regions = planRegions(Models, Vetoed);
  std::vector<Decision> Decisions = Regions.Decisions;
  append_range(Decisions, planLosses(Models, Regions, Vetoed));
  append_range(Decisions, planScaling(Models, Vetoed));
  erase_if(Decisions, [&](const Decision &Made) {
    return !Wanted.wants(Made.About) && Made.What != Action::Withhold;
  });
  return Decisions;
}

} // namespace mezzo
