#include "rewrites/plan/Planners.h"

#include "rewrites/plan/Fp32Needs.h"

using namespace llvm;

namespace mezzo {

std::vector<Decision> planProgram(const ModelAnalysis &Models,
                                  const Policy &Wanted,
                                  ArrayRef<Decision> Mismatches,
                                  const Vetoes &Vetoed) {
  const PlanContext Context{Models, Models.Calls, Wanted, Vetoed,
                            chooseLayout(Models, Wanted)};
  const Fp32Needs Needs(Context);
  RegionPlan Regions = planRegions(Context, Needs);
  IslandPlan Islands = planIslands(Context, Regions);
  if (!Islands.EmptyRegions.empty()) {
    Regions = planRegions(Context, Needs, Islands.EmptyRegions);
    Islands = planIslands(Context, Regions);
  }
  std::vector<Decision> Decisions = Regions.Decisions;
  std::set<Span> InIslands;
  for (const Decision &Island : Islands.Decisions) {
    InIslands.insert(Island.Subject->Where);
    Decisions.push_back(Island);
  }
  // An island upcasts its result, and so does a region inside one.
  copy_if(Needs.planUpcasts(Regions), std::back_inserter(Decisions),
          [&](const Decision &Upcast) {
            return !InIslands.count(Upcast.Subject->Where);
          });
  append_range(Decisions, planScaling(Context));
  append_range(Decisions, planOwnSwitches(Context, Regions));
  append_range(Decisions, planExclusions(Context, Regions));
  append_range(Decisions, planOwnScales(Context, Regions));
  append_range(Decisions, planCaptures(Context));
  append_range(Decisions, planWeights(Context, Regions));
  // A program that knows of its ranks may have shared out its data already.
  bool IsParallel =
      Wanted.isEnabled(CheckId::DataParallel) &&
      (!Wanted.ImpliesDataParallel ||
       none_of(make_pointee_range(Models.Calls.sites()),
               IsSite<site::RankQuery, site::OwnReckoning, site::OwnMpi>));
  for (const Site *Found : Models.Calls.sites())
    if (IsParallel && Found->is<site::Backward>() &&
        Context.leavesGradientUnscaled(*Found)) {
      IsParallel = false;
      Decisions.push_back(
          {CheckId::DataParallel, Action::Caution, Found,
           "ranks would not average the gradients of this call, so the data is "
           "not shared out; run one process, or write 'mezzo::backward' here"});
    }
  append_range(Decisions, planFiles(Context, Decisions, IsParallel));
  if (IsParallel) {
    append_range(Decisions, planLoaders(Context));
    append_range(Decisions, planDevices(Context));
  }
  append_range(Decisions, Mismatches);
  // If only mezzo-dtype-mismatch is on, a correct program gets no casts.
  if (Context.Weights.UsesCasts &&
      (Wanted.hasCastChecks() || !Mismatches.empty()))
    replaceRegionsByCasts(Context, Regions, Decisions);
  erase_if(Decisions, [&](const Decision &Made) {
    return !Wanted.isEnabled(Made.Check) &&
           Made.What != Action::ProgramStaysFp32;
  });
  return Decisions;
}

} // namespace mezzo
