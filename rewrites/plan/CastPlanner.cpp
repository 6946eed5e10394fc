#include "rewrites/plan/Planners.h"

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
        // If mezzo-cast-input is off, mezzo-dtype-mismatch makes its fixes.
        Inputs(Context.Wanted.hasCastChecks() ? CheckId::CastInput
                                              : CheckId::DtypeMismatch) {}

  void run() {
    readDecisions();
    // Each round removes an entry, or tries or drops a factory, so this ends.
    do
      Found = traceCasts(Context, Assumed);
    while (refuseEntries() || lowerFactories());
    rewriteDecisions();
  }

private:
  void readDecisions() {
    for (Decision &Made : Decisions) {
      const Span &Where = Made.Subject->Where;
      if (Made.What == Action::OpenRegion &&
          Context.Models.isPlainEntry(*Made.Subject)) {
        Assumed.Opaque.insert(Where);
        Refused[Where] = {Where, "its weights may belong to no module"};
      } else if (Made.What == Action::OpenRegion) {
        Assumed.Entries.insert(Where);
      } else if (Made.What == Action::UpcastResult ||
                 Made.What == Action::MarkWeight) {
        Assumed.Upcast.insert(Where);
      } else if (is_contained({Action::KeepProduct, Action::KeepCustomFunction,
                               Action::KeepLayer},
                              Made.What) &&
                 Context.Wanted.isEnabled(Made.Check)) {
        Assumed.Opaque.insert(Where);
      }
      if (Made.What == Action::AttachModel && Context.Weights.HasMasters &&
          !Context.Weights.CastsModelItself) {
        Made.What = Action::LowerWeights;
        Assumed.LoweredModels.insert(Where);
      }
    }
    // Only layers are known to feed code that needs fp32.
    Assumed.MayLowerFactories =
        Context.Wanted.isEnabled(CheckId::FactoryDtype) &&
        none_of(Regions.Reached, [](const Site *Each) {
          return Each->is<site::TypeSensitive>();
        });
  }

  /// Why casts cannot be trusted in an entry that runs this site, or empty.
  StringRef reasonAgainstCasts(const Site &Part,
                               const SiteSet &InIslands) const {
    if (!Regions.Lowered.contains(&Part) || InIslands.contains(&Part) ||
        Context.Models.writtenScopeOf(Part))
      return "";
    if (Part.has(&site::IndirectCall::PassesTensors))
      return "types cannot be followed through this call";
    if (Part.is<site::Fp32Function>())
      return "this function must stay in fp32";
    return isLayerOrProduct(Part) && !Found.Traced.count(Part.Where)
               ? "types cannot be followed to this call"
               : "";
  }

  bool refuseEntries() {
    SiteSet InIslands;
    for (const Span &Where : Assumed.Opaque)
      InIslands.insert_range(Calls.sitesFrom(Where));
    const auto PreventsCasts = [&](const Site &Part) {
      return !reasonAgainstCasts(Part, InIslands).empty();
    };
    const Reaching Preventers = Calls.functionsReaching(PreventsCasts);
    for (const Span &Entry : Assumed.Entries)
      for (const Site *Part : Calls.sitesFrom(Entry))
        if (const Site *Cause = Context.Models.selfOrFirstReached(
                *Part, PreventsCasts, Preventers))
          Found.Refused.try_emplace(
              Entry,
              Note{Cause->Where, reasonAgainstCasts(*Cause, InIslands).str()});
    for (const auto &[Entry, Reason] : Found.Refused) {
      Assumed.Entries.erase(Entry);
      Assumed.Opaque.insert(Entry);
      Refused.try_emplace(Entry, Reason);
    }
    return !Found.Refused.empty();
  }

  const Site *factoryAt(const Span &Where) const {
    for (const Site *Each : Calls.sitesAt(Where))
      if (Each->is<site::Factory>())
        return Each;
    return nullptr;
  }

  /// Tries each factory once, and keeps it lowered if that spares a later cast.
  bool lowerFactories() {
    bool HasChanged = false;
    for (const auto &[Where, Operand] : TriedFactories)
      if (Found.Casts.count(Operand))
        HasChanged |= Assumed.LoweredFactories.erase(Where) > 0;
    for (const auto &[Where, Operand] : Found.Factories)
      if (const Site *Factory = factoryAt(Where);
          Factory && Context.canWrap(*Factory, CheckId::FactoryDtype) &&
          TriedFactories.try_emplace(Where, Operand).second)
        HasChanged |= Assumed.LoweredFactories.insert(Where).second;
    return HasChanged;
  }

  void add(CheckId Check, Action What, const Site &Subject) {
    Decisions.push_back({Check, What, &Subject});
    if (!Context.Weights.HasMasters)
      Decisions.back().Dtype =
          Found.WeightTypes & types::BFloat16 ? "BFloat16" : "Half";
  }

  void rewriteDecisions() {
    const bool HasRegions = Context.Wanted.isEnabled(CheckId::AutocastForward);
    for (Decision &Made : std::exchange(Decisions, {})) {
      const Site &Subject = *Made.Subject;
      if (Made.What != Action::OpenRegion) {
        Decisions.push_back(std::move(Made));
      } else if (const auto Reason = Refused.find(Subject.Where);
                 Reason != Refused.end()) {
        Decisions.push_back({HasRegions ? CheckId::AutocastForward : Inputs,
                             HasRegions ? Action::OpenRegion : Action::Caution,
                             &Subject,
                             "explicit casts cannot serve this call of '" +
                                 Subject.calleeName() + "'",
                             {Reason->second}});
      } else if (!Found.Finished.count(Subject.Where) &&
                 !Subject.has(&site::Wrappable::IsVoid)) {
        if (const std::string Obstacle = Context.obstacleTo(Subject, Inputs);
            Obstacle.empty())
          add(Inputs, Action::UpcastModelResult, Subject);
        else
          Decisions.push_back(
              {Inputs, Action::ProgramStaysFp32, &Subject,
               "this model's result must be upcast, but " + Obstacle});
      }
    }
    for (const auto &[Where, Cast] : Found.Casts)
      add(Cast == Action::SaturateMask ? CheckId::ConstantRange : Inputs, Cast,
          **find_if(Calls.sitesAt(Where),
                    [](const Site *Each) { return takesCast(*Each); }));
    for (const Span &Where : Assumed.LoweredFactories)
      add(CheckId::FactoryDtype, Action::LowerFactory, *factoryAt(Where));
  }

  const PlanContext &Context;
  const CallGraph &Calls;
  const RegionPlan &Regions;
  std::vector<Decision> &Decisions;
  const CheckId Inputs;
  CastAssumptions Assumed;
  TracedCasts Found;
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
