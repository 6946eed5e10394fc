#include "rewrites/plan/CastPlanner.h"

#include "rewrites/plan/CastTracer.h"
#include "rewrites/plan/Fp32Needs.h"

using namespace llvm;

namespace mezzo {
namespace {

class CastPlanner {
public:
  CastPlanner(const PlanContext &Context, const RegionPlan &Regions,
              std::vector<Decision> &Decisions)
      : Context(Context), Calls(Context.Calls), Regions(Regions),
        Decisions(Decisions),
        // Alone, mezzo-dtype-mismatch makes the fixes of mezzo-cast-input.
        Inputs(Context.Wanted.wantsCastChecks() ? Topic::Inputs
                                                : Topic::Mismatches) {}

  void run() {
    readDecisions();
    // Each round removes an entry, or tries or drops a factory, so this ends.
    do
      Found = traceCasts(Context, Premises);
    while (refuseEntries() || lowerFactories());
    rewriteDecisions();
  }

private:
  void readDecisions() {
    for (Decision &Made : Decisions) {
      const Span &Where = Made.Subject->Where;
      if (Made.What == Action::OpenRegion)
        Premises.Entries.insert(Where);
      else if (Made.What == Action::UpcastResult ||
               Made.What == Action::MarkWeight)
        Premises.Upcast.insert(Where);
      else if (is_contained({Action::KeepProduct, Action::KeepLoss,
                             Action::KeepLossTerm, Action::KeepCustomFunction,
                             Action::WidenWeights},
                            Made.What) &&
               Context.Wanted.wants(Made.About))
        Premises.Opaque.insert(Where);
      if (Made.What == Action::AttachModel && Context.Weights.HasMasters &&
          !Context.Weights.HalvesWeights) {
        Made.What = Action::LowerWeights;
        Premises.LoweredModels.insert(Where);
      }
    }
    // Only layers are known to feed code that needs fp32.
    Premises.MayLowerFactories = Context.Wanted.wants(Topic::Factories) &&
                                 none_of(Regions.Reached, [](const Site *Each) {
                                   return isTypeSensitive(*Each);
                                 });
  }

  /// Why casts cannot be trusted in an entry that runs this site, or empty.
  StringRef doubtAbout(const Site &Part, const SiteSet &InIslands) const {
    if (!Regions.Lowered.contains(&Part) || InIslands.contains(&Part) ||
        Context.Models.writtenScopeOf(Part))
      return "";
    if (Part.Kind == SiteKind::Indirect && Part.PassesTensors)
      return "types cannot be followed through this call";
    if (Part.Kind == SiteKind::ExactBody)
      return "this function must stay in fp32";
    return isLayerOrProduct(Part) && !Found.Followed.count(Part.Where)
               ? "types cannot be followed to this call"
               : "";
  }

  bool refuseEntries() {
    SiteSet InIslands;
    for (const Span &Where : Premises.Opaque)
      InIslands.insert_range(Calls.sitesFrom(Where));
    const auto IsDoubtful = [&](const Site &Part) {
      return !doubtAbout(Part, InIslands).empty();
    };
    const Reaching Doubts = Calls.functionsReaching(IsDoubtful);
    for (const Span &Entry : Premises.Entries)
      for (const Site *Part : Calls.sitesFrom(Entry))
        if (const Site *Doubt =
                Context.Models.selfOrFirstReached(*Part, IsDoubtful, Doubts))
          Found.Refused.try_emplace(
              Entry, Note{Doubt->Where, doubtAbout(*Doubt, InIslands).str()});
    for (const auto &[Entry, Reason] : Found.Refused) {
      Premises.Entries.erase(Entry);
      Premises.Opaque.insert(Entry);
      Refused.try_emplace(Entry, Reason);
    }
    return !Found.Refused.empty();
  }

  const Site *siteAt(const Span &Where, SiteKind Kind) const {
    for (const Site *Each : Calls.sitesAt(Where))
      if (Each->Kind == Kind)
        return Each;
    return nullptr;
  }

  /// Tries each factory once, and keeps it lowered if that spares a later cast.
  bool lowerFactories() {
    bool HasChanged = false;
    for (const auto &[Where, Operand] : TriedFactories)
      if (Found.Casts.count(Operand))
        HasChanged |= Premises.LoweredFactories.erase(Where) > 0;
    for (const auto &[Where, Operand] : Found.Factories)
      if (const Site *Factory = siteAt(Where, SiteKind::Factory);
          Factory && Context.canWrap(*Factory, Topic::Factories) &&
          TriedFactories.try_emplace(Where, Operand).second)
        HasChanged |= Premises.LoweredFactories.insert(Where).second;
    return HasChanged;
  }

  void add(Topic About, Action What, const Site &Subject) {
    Decisions.push_back({About, What, &Subject});
    if (!Context.Weights.HasMasters)
      Decisions.back().Dtype =
          Found.WeightTypes & types::BFloat16 ? "BFloat16" : "Half";
  }

  void rewriteDecisions() {
    const bool HasRegions = Context.Wanted.wants(Topic::Regions);
    for (Decision &Made : std::exchange(Decisions, {})) {
      const Site &Subject = *Made.Subject;
      if (Made.What != Action::OpenRegion) {
        Decisions.push_back(std::move(Made));
      } else if (const auto Reason = Refused.find(Subject.Where);
                 Reason != Refused.end()) {
        Decisions.push_back(
            {HasRegions ? Topic::Regions : Inputs,
             HasRegions ? Action::OpenRegion : Action::Caution,
             &Subject,
             "explicit casts cannot serve this call of '" + Subject.Name + "'",
             {Reason->second}});
      } else if (!Found.Finished.count(Subject.Where)) {
        if (const std::string Obstacle = Context.obstacleTo(Subject, Inputs);
            Obstacle.empty())
          add(Inputs, Action::LeaveModel, Subject);
        else
          Decisions.push_back(
              {Inputs, Action::Withhold, &Subject,
               "this model's result must be upcast, but " + Obstacle});
      }
    }
    for (const auto &[Where, Cast] : Found.Casts)
      add(Cast == Action::SaturateMask ? Topic::Constants : Inputs, Cast,
          **find_if(Calls.sitesAt(Where),
                    [](const Site *Each) { return takesCast(*Each); }));
    for (const Span &Where : Premises.LoweredFactories)
      add(Topic::Factories, Action::LowerFactory,
          *siteAt(Where, SiteKind::Factory));
  }

  const PlanContext &Context;
  const CallGraph &Calls;
  const RegionPlan &Regions;
  std::vector<Decision> &Decisions;
  const Topic Inputs;
  CastPremises Premises;
  CastFindings Found;
  std::map<Span, Note> Refused;
  std::map<Span, Span> TriedFactories;
};

} // namespace

void replaceRegionsByCasts(const PlanContext &Context,
                           const RegionPlan &Regions,
                           std::vector<Decision> &Decisions) {
  CastPlanner(Context, Regions, Decisions).run();
}

} // namespace mezzo
