#include "rewrites/plan/ProgramPlanner.h"

#include "rewrites/plan/CastPlanner.h"
#include "rewrites/plan/DevicePlanner.h"
#include "rewrites/plan/Fp32Needs.h"
#include "rewrites/plan/IslandPlanner.h"
#include "rewrites/plan/LoaderPlanner.h"
#include "rewrites/plan/ScalingPlanner.h"
#include "rewrites/plan/WeightPlanner.h"

using namespace llvm;

namespace mezzo {

std::vector<Decision> planProgram(const ModelAnalysis &Models,
                                  const Policy &Wanted,
                                  ArrayRef<Decision> Mismatches,
                                  const Vetoes &Vetoed) {
  const PlanContext Context{Models, Models.Calls, Wanted, Vetoed,
                            chooseLayout(Models, Wanted)};
  const Fp32Needs Needs(Context);
  const RegionPlan Regions = planRegions(Context, Needs);
  std::vector<Decision> Decisions = Regions.Decisions;
  std::set<Span> InIslands;
  for (const Decision &Island : planIslands(Context, Regions)) {
    InIslands.insert(Island.Subject->Where);
    Decisions.push_back(Island);
  }
  // An island upcasts its result, and so does a region inside one.
  copy_if(Needs.planUpcasts(Regions), std::back_inserter(Decisions),
          [&](const Decision &Upcast) {
            return !InIslands.count(Upcast.Subject->Where);
          });
  append_range(Decisions, planScaling(Models, Vetoed));
  append_range(Decisions, planWeights(Context, Regions));
  if (Wanted.wants(Topic::Ranks)) {
    append_range(Decisions, planLoaders(Context));
    append_range(Decisions, planDevices(Context));
  }
  append_range(Decisions, Mismatches);
  // Alone, mezzo-dtype-mismatch has nothing to say of a correct program.
  if (Context.Weights.UsesCasts &&
      (Wanted.wantsCastChecks() || !Mismatches.empty()))
    replaceRegionsByCasts(Context, Regions, Decisions);
  erase_if(Decisions, [&](const Decision &Made) {
    return !Wanted.wants(Made.About) && Made.What != Action::Withhold;
  });
  return Decisions;
}

} // namespace mezzo
