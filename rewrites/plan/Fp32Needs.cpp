#include "rewrites/plan/Fp32Needs.h"

using namespace llvm;

namespace mezzo {

static constexpr CheckId UpcastChecks[] = {
    CheckId::RawDataAccess, CheckId::ConstantRange, CheckId::AutocastForward};
static constexpr const char *HiddenResult =
    "the tensor is returned here inside an object, where a region cannot "
    "upcast it";

static CheckId checkOf(const Site &Need) {
  if (Need.is<site::RawAccess, site::CustomFunction>())
    return CheckId::RawDataAccess;
  return Need.is<site::InPlace>() ? CheckId::ConstantRange
                                  : CheckId::AutocastForward;
}

static bool isNeed(const Site &Found) {
  return Found.is<site::TypeSensitive>() &&
         !Found.is<site::OutParameterStore>() &&
         !Found.has(&site::RawAccess::Reads16Bit);
}

Fp32Needs::Fp32Needs(const PlanContext &Context)
    : Context(Context), Models(Context.Models) {
  const auto EndsSearch = [&](const Site &Found) { return endsSearch(Found); };
  if (!all_of(UpcastChecks,
              [&](CheckId Check) { return Context.Wanted.isEnabled(Check); }))
    MayBe16Bit = Models.Flows.downstreamOf(
        [&](const Site &Found) { return isProducer(Found); },
        FlowKind::Computed, EndsSearch);
  Stays16Bit = Models.Flows.downstreamOf(
      [&](const Site &Found) { return isProducer(Found) && !canUpcast(Found); },
      FlowKind::Computed, EndsSearch);
  Own16Bit =
      Models.Flows.downstreamOf(IsSite<site::TypeChoice>, FlowKind::Computed);
  Hazards = Context.Calls.functionsReaching(
      [&](const Site &Found) { return !hazardAt(Found).empty(); });
}

bool Fp32Needs::endsSearch(const Site &Found) const {
  if (isLayerOrProduct(Found) || Found.is<site::Argument>())
    return true;
  // One cast of a submodule's result beats several inside it.
  return (Found.is<site::Region>() || Models.isEntry(Found)) &&
         !Found.hidesTensors() && Found.Obstacle.empty();
}

bool Fp32Needs::isProducer(const Site &Found) const {
  // Flows do not enter containers or callbacks, so anything may arrive there.
  if (Found.is<site::Argument>())
    return Context.Calls.isCalledIndirectly(Context.Calls.ownerOf(Found));
  return Found.is<site::LightLayer>() ? Context.Weights.UsesCasts
                                      : endsSearch(Found);
}

bool Fp32Needs::canUpcast(const Site &Producer) const {
  return !Producer.hidesTensors() && all_of(UpcastChecks, [&](CheckId Check) {
    return Context.obstacleTo(Producer, Check).empty();
  });
}

bool Fp32Needs::isUnmet(const Site &Need) const {
  return (Context.Wanted.isEnabled(checkOf(Need)) ? Stays16Bit : MayBe16Bit)
      .contains(Need);
}

std::string Fp32Needs::hazardAt(const Site &Found) const {
  if (const auto *Hazard = Found.getIf<site::Hazard>())
    return Hazard->Reason;
  if (const auto *Custom = Found.getIf<site::CustomFunction>())
    return isUnmet(Found) || !(Models.writtenScopeOf(Found) ||
                               Context.canWrap(Found, CheckId::RawDataAccess))
               ? Custom->Reason
               : "";
  if (isNeed(Found) && isUnmet(Found))
    return Found.get<site::TypeSensitive>().Reason;
  if (Found.is<site::Fp32Function>() &&
      !Context.obstacleTo(Found, CheckId::AutocastForward).empty())
    return "this function must stay in fp32";
  if (const auto *Choice = Found.getIf<site::TypeChoice>();
      Choice && !Choice->Dtype.empty() && !Context.Weights.CastsModelItself)
    return "this chooses a 16-bit type itself";
  // Its weights are 16-bit too, and the caller expects results of that type.
  if (const auto *Layer = Found.getIf<site::Layer>();
      Layer && Layer->Name == "jit::Module" && Own16Bit.contains(Found))
    return "this TorchScript module may be given 16-bit tensors, so its types "
           "are left as they are";
  if (Found.is<site::Backward, site::Step>())
    return "the model trains itself here";
  if (Found.is<site::AutogradGrad>())
    return "the model takes a derivative here";
  if (Context.Calls.isUnseen(Found) && (Found.has(&site::Call::PassesTensors) ||
                                        Found.has(&site::Call::PassesModel)))
    return "the body of '" + Found.calleeName() + "' is not in sight";
  return "";
}

// Only the entry's own parameters lead out of the region. Those of deeper calls
// lead to variables inside it.
std::vector<const Site *> Fp32Needs::outStoresOf(const Site &Found) const {
  std::vector<const Site *> Stores;
  if (Found.is<site::Call>())
    for (const Function *Target : Context.Calls.targetsOf(Found))
      for (const Site &Store : Target->Sites)
        if (Store.is<site::OutParameterStore>())
          Stores.push_back(&Store);
  return Stores;
}

std::optional<Note> Fp32Needs::hazardIn(const Site &Entry) const {
  for (const Site *Inside : Context.Calls.sitesFrom(Entry.Where)) {
    if (const Site *Found = Models.selfOrFirstReached(
            *Inside, [&](const Site &Each) { return !hazardAt(Each).empty(); },
            Hazards))
      return Note{Found->Where, hazardAt(*Found)};
    for (const Site *Store : outStoresOf(*Inside))
      if (isUnmet(*Store))
        return Note{Store->Where, Store->get<site::TypeSensitive>().Reason};
  }
  if (Entry.hidesTensors() && isUnmet(Entry))
    return Note{Entry.Where, HiddenResult};
  return std::nullopt;
}

std::vector<Decision> Fp32Needs::planUpcasts(const RegionPlan &Regions) const {
  const CallGraph &Calls = Context.Calls;
  SiteSet Needs(from_range,
                make_filter_range(Regions.Reached, [](const Site *Found) {
                  return isNeed(*Found);
                }));
  const auto AddBoundary = [&](const Site &Region) {
    for (const Site *Inside : Calls.sitesFrom(Region.Where)) {
      Needs.insert_range(outStoresOf(*Inside));
      if (Inside->hidesTensors() && Inside->Where == Region.Where)
        Needs.insert(Inside);
    }
  };
  for (const Decision &Made : Regions.Decisions)
    if (Made.What == Action::OpenRegion)
      AddBoundary(*Made.Subject);
  for (const Site *Found : Calls.sites())
    if (Found->is<site::Region>())
      AddBoundary(*Found);

  // Before an in-place op, a region itself turns a layer's result to fp32,
  // unless a view shares its memory, as the state of a recurrent layer may.
  const ValueSet Viewed = Models.Flows.upstreamOf(
      [](const Site &Found) { return Found.has(&site::Operand::IsViewed); },
      FlowKind::Computed, [&](const Site &Found) { return endsSearch(Found); });
  const auto IsLeftToRegion = [&](const Site &Producer, CheckId Check) {
    return Check == CheckId::ConstantRange && !Context.Weights.UsesCasts &&
           Producer.is<site::Layer, site::Product>() &&
           !Producer.has(&site::Wrappable::ReturnsSeveral) &&
           !Viewed.contains(Producer);
  };

  std::vector<Decision> Decisions;
  std::set<Span> Done;
  for (const CheckId Check : UpcastChecks) {
    const ValueSet Feeding = Models.Flows.upstreamOf(
        [&](const Site &Found) {
          return Needs.contains(&Found) && checkOf(Found) == Check;
        },
        FlowKind::Computed,
        [&](const Site &Found) { return endsSearch(Found); });
    for (const Site *Found : Calls.sites()) {
      const Site *Need = Regions.Nested.contains(Found) && isProducer(*Found)
                             ? Feeding.originOf(*Found)
                             : nullptr;
      if (Need && canUpcast(*Found) && !IsLeftToRegion(*Found, Check) &&
          Done.insert(Found->Where).second)
        Decisions.push_back(
            {Check,
             Found->is<site::Argument>() ? Action::UpcastArgument
                                         : Action::UpcastResult,
             Found,
             "",
             {{Need->Where, Need->is<site::TypeSensitive>()
                                ? Need->get<site::TypeSensitive>().Reason
                                : HiddenResult}}});
    }
  }
  return Decisions;
}

} // namespace mezzo
