#include "rewrites/plan/Planners.h"

#include "llvm/ADT/StringSet.h"

using namespace llvm;

namespace mezzo {
namespace {

class IslandPlanner {
public:
  IslandPlanner(const PlanContext &Context, const RegionPlan &Regions)
      : Context(Context), Models(Context.Models), Calls(Context.Calls),
        Regions(Regions), Exact(Context, Regions) {}

  std::vector<Decision> run() {
    for (const Site *Found : lowered(IsSite<site::Fp32Function>))
      if (!hasGuard(Calls.ownerOf(*Found)) &&
          Context.canWrap(*Found, CheckId::AutocastForward))
        Decisions.push_back(
            {CheckId::AutocastForward, Action::KeepFunction, Found});
    keepLosses();
    for (const Site *Found : lowered(IsSite<site::CustomFunction>))
      keep({CheckId::RawDataAccess, Action::KeepCustomFunction, Found});
    for (const Site *Found : Calls.sites())
      if (const StringRef Reason = Exact.reasonFor(*Found); !Reason.empty())
        keep({CheckId::AutocastForward, Action::KeepProduct, Found,
              Reason.str()});
    return std::move(Decisions);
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

  /// Returns whether the subject is now in an island. Layers among its
  /// arguments go back into regions of their own.
  bool keep(const Decision &Island) {
    const Site &Subject = *Island.Subject;
    if (InIslands.contains(&Subject))
      return true;
    if (!Context.canWrap(Subject, Island.Check))
      return false;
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
    return true;
  }

  /// A loss that gets no island still has its reduction in fp32, by the op
  /// rules.
  void keepLosses() {
    const ValueSet FeedsBackward =
        Models.Flows.upstreamOf(IsSite<site::Backward>);
    // A reduction that goes on into a layer is part of the model.
    const ValueSet FeedsLayer = Models.Flows.upstreamOf(IsSite<site::Layer>);
    StringSet<> Kept;
    for (const Site *Found : Calls.sites()) {
      const bool IsLoss =
          Found->is<site::LibraryLoss>() ||
          (Found->is<site::Reduction>() && FeedsBackward.contains(*Found) &&
           !FeedsLayer.contains(*Found));
      if (IsLoss && Regions.Lowered.contains(Found) &&
          keep({CheckId::LossPrecision, Action::KeepLoss, Found}))
        Kept.insert(Found->value());
    }
    for (const Site *Found : lowered(IsSite<site::LossPart>))
      if (Kept.contains(Found->get<site::LossPart>().LossValue))
        keep({CheckId::LossPrecision, Action::KeepLossPart, Found});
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

std::vector<Decision> planIslands(const PlanContext &Context,
                                  const RegionPlan &Regions) {
  return IslandPlanner(Context, Regions).run();
}

} // namespace mezzo
