#include "rewrites/plan/Planners.h"

using namespace llvm;

namespace mezzo {
namespace {

class IslandPlanner {
public:
  IslandPlanner(const PlanContext &Context, const RegionPlan &Regions)
      : Context(Context), Models(Context.Models), Calls(Context.Calls),
        Regions(Regions), Exact(Context, Regions) {}

  IslandPlan run() {
    for (const Site *Found : lowered(IsSite<site::Fp32Function>))
      if (!hasGuard(Calls.ownerOf(*Found)) &&
          Context.canWrap(*Found, CheckId::AutocastForward))
        Decisions.push_back(
            {CheckId::AutocastForward, Action::KeepFunction, Found});
    for (const Site *Found : lowered(IsSite<site::CustomFunction>))
      keep({CheckId::RawDataAccess, Action::KeepCustomFunction, Found});
    for (const Site *Found : Calls.sites())
      if (const StringRef Reason = Exact.reasonFor(*Found); !Reason.empty())
        keep({CheckId::AutocastForward, Action::KeepProduct, Found,
              Reason.str()});
    return {std::move(Decisions), findEmptyRegions()};
  }

private:
  std::vector<const Site *> lowered(SiteFilter IsWanted) const {
    std::vector<const Site *> Found;
    copy_if(Calls.sites(), std::back_inserter(Found), [&](const Site *Each) {
      return IsWanted(*Each) && Regions.Lowered.contains(Each);
    });
    return Found;
  }

  static bool hasGuard(const Function &Defined) {
    return any_of(Defined.Sites, [](const Site &Found) {
      return Found.has(&site::Island::IsGuard);
    });
  }

  /// Layers among the subject's arguments go back into regions of their own.
  void keep(const Decision &Island) {
    const Site &Subject = *Island.Subject;
    if (InIslands.contains(&Subject) || !Context.canWrap(Subject, Island.Check))
      return;
    Decisions.push_back(Island);
    const Site *Returned = nullptr;
    for (const Site *Part : Calls.sitesFrom(Subject.Where)) {
      if (Returned && Returned->Where.contains(Part->Where))
        continue;
      const bool BelongsToModel =
          Part->Where != Subject.Where && !Part->is<site::FunctionRef>() &&
          Models.writtenScopeOf(*Part) == Models.writtenScopeOf(Subject) &&
          Exact.reasonFor(*Part).empty() &&
          (Models.runsLayers(*Part) ||
           (Part->is<site::Product>() && Island.What != Action::KeepProduct));
      if (BelongsToModel && !Part->hidesTensors() &&
          Context.canWrap(*Part, Island.Check)) {
        Decisions.push_back({Island.Check, Action::ReturnToRegion, Part});
        Returned = Part;
      } else {
        InIslands.insert(Part);
      }
    }
  }

  NotesByPlace findEmptyRegions() const {
    const auto IsLowered = [&](const Site &Found) {
      return Regions.Lowered.contains(&Found) && !InIslands.contains(&Found) &&
             (Found.is<site::Layer, site::Container, site::Product>() ||
              Calls.isUnseen(Found));
    };
    const auto IsExact = [&](const Site &Found) {
      return !Exact.reasonFor(Found).empty();
    };
    const Reaching Lowering = Calls.functionsReaching(IsLowered);
    const Reaching Keeping = Calls.functionsReaching(IsExact);
    NotesByPlace Empty;
    for (const Decision &Made : Regions.Decisions) {
      const Site &Entry = *Made.Subject;
      const Site *Kept = Made.What == Action::OpenRegion
                             ? Models.firstReached(Entry, Keeping)
                             : nullptr;
      if (Kept && none_of(Calls.sitesFrom(Entry.Where), [&](const Site *Part) {
            return Models.selfOrFirstReached(*Part, IsLowered, Lowering);
          }))
        Empty[Entry.Where] = {Kept->Where,
                              "this call " + Exact.reasonFor(*Kept).str()};
    }
    return Empty;
  }

  const PlanContext &Context;
  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const RegionPlan &Regions;
  const ExactProducts Exact;
  SiteSet InIslands;
  std::vector<Decision> Decisions;
};

} // namespace

IslandPlan planIslands(const PlanContext &Context, const RegionPlan &Regions) {
  return IslandPlanner(Context, Regions).run();
}

} // namespace mezzo
