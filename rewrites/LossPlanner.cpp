#include "rewrites/LossPlanner.h"

#include "llvm/ADT/StringSet.h"

using namespace llvm;

namespace mezzo {
namespace {

class LossPlanner {
public:
  LossPlanner(const ModelAnalysis &Models, const Vetoes &Vetoed)
      : Models(Models), Vetoed(Vetoed) {}

  /// Returns whether the loss is now in an island. If it is not, the op rules
  /// still run its reduction in fp32.
  bool keep(const Site &Loss, Action What) {
    if (InIslands.contains(&Loss))
      return true;
    const ArrayRef<const Site *> Inside = Models.Calls.sitesFrom(Loss.Where);
    std::vector<Decision> Planned{{Topic::Losses, What, &Loss}};
    for (const Site *Part : Inside) {
      const bool IsCovered =
          Models.writtenScopeOf(*Part) != Models.writtenScopeOf(Loss) ||
          (Planned.size() > 1 &&
           Planned.back().Subject->Where.contains(Part->Where));
      if (!IsCovered && !Part->WantsFp32 && Part->Where != Loss.Where &&
          (Part->Kind == SiteKind::Product || Models.runsLayers(*Part)))
        Planned.push_back({Topic::Losses, Action::ReturnToRegion, Part});
    }
    if (!all_of(Planned, [&](const Decision &Each) { return canWrap(Each); }))
      return false;
    append_range(Decisions, Planned);
    InIslands.insert_range(Inside);
    return true;
  }

  std::vector<Decision> Decisions;

private:
  bool canWrap(const Decision &Wrap) const {
    const Span &Where = Wrap.Subject->Where;
    return Wrap.Subject->Kind != SiteKind::Mention &&
           !Vetoed.count({Topic::Losses, Where}) &&
           all_of(Models.Calls.sitesAt(Where),
                  [](const Site *Twin) { return Twin->Obstacle.empty(); });
  }

  const ModelAnalysis &Models;
  const Vetoes &Vetoed;
  DenseSet<const Site *> InIslands;
};

} // namespace

std::vector<Decision> planLosses(const ModelAnalysis &Models,
                                 const RegionPlan &Regions,
                                 const Vetoes &Vetoed) {
  const ValueSet FeedsBackward = Models.Flows.upstreamOf(SiteKind::Backward);
  // A reduction that goes on into a layer is part of the model.
  const ValueSet FeedsLayer = Models.Flows.upstreamOf(SiteKind::Layer);

  LossPlanner Planner(Models, Vetoed);
  StringSet<> KeptLosses;
  for (const Site *Found : Models.Calls.sites()) {
    const bool IsLoss =
        Found->Kind == SiteKind::LibraryLoss ||
        (Found->Kind == SiteKind::Reduction && FeedsBackward.contains(*Found) &&
         !FeedsLayer.contains(*Found));
    if (IsLoss && Regions.Lowered.contains(Found) &&
        Planner.keep(*Found, Action::KeepLoss))
      KeptLosses.insert(Found->value());
  }
  for (const Site *Found : Models.Calls.sites())
    if (Found->Kind == SiteKind::LossTerm &&
        KeptLosses.contains(Found->Callee) && Regions.Lowered.contains(Found))
      Planner.keep(*Found, Action::KeepLossTerm);
  return std::move(Planner.Decisions);
}

} // namespace mezzo
