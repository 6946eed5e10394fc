#include "rewrites/plan/Planners.h"

using namespace llvm;

namespace mezzo {

bool hasOwnAutocast(const CallGraph &Calls) {
  return any_of(Calls.sites(), [](const Site *Found) {
    const auto *Switch = Found->getIf<site::AutocastSwitch>();
    return Switch && (Switch->MezzoFunction.empty() ||
                      StringRef(Switch->MezzoFunction).starts_with("set"));
  });
}

std::vector<Decision> planOwnSwitches(const PlanContext &Context,
                                      const RegionPlan &Regions) {
  const ModelAnalysis &Models = Context.Models;
  const auto Stock =
      to_vector(make_filter_range(Context.Calls.sites(), [](const Site *Found) {
        const auto *Switch = Found->getIf<site::AutocastSwitch>();
        return Switch && !Switch->MezzoFunction.empty();
      }));
  if (Stock.empty() || !hasOwnAutocast(Context.Calls))
    return {};
  if (Regions.Reached.empty())
    return {keepOwnPrecision(
        *Stock.front(),
        "no call of a model can be put in a region of mezzo's")};
  if (Context.Calls.has<site::Backward>() &&
      !Context.Wanted.isEnabled(CheckId::ScaleBackward))
    return {keepOwnPrecision(*Stock.front(), "mezzo-scale-backward is off")};

  std::vector<Decision> Decisions;
  for (const Site *Switch : Stock) {
    const std::string Obstacle =
        Context.obstacleToRespelling(*Switch, CheckId::AutocastForward);
    Decisions.push_back(
        Obstacle.empty()
            ? Decision{CheckId::AutocastForward, Action::ConvertSwitch, Switch}
            : keepOwnPrecision(*Switch,
                               "this switch cannot be converted: " + Obstacle));
  }
  // Only a cast says what type a model's result has under autocast.
  const ValueSet Cast =
      Models.Flows.downstreamOf(IsSite<site::Upcast, site::TypeChoice>,
                                FlowKind::Reshaped, isLayerOrProduct);
  for (const Site *Found : Context.Calls.sites())
    if (Found->has(&site::RawAccess::Reads16Bit) &&
        Models.readsModelOutput(*Found) && !Cast.contains(*Found))
      Decisions.push_back(keepOwnPrecision(
          *Found, "this reads a model's result as 16-bit memory, and it would "
                  "be fp32 once converted; cast it first"));
  return Decisions;
}

std::vector<Decision> planExclusions(const PlanContext &Context,
                                     const RegionPlan &Regions) {
  std::vector<Decision> Decisions;
  for (const Site *Keys : Context.Calls.sites()) {
    if (!Keys->is<site::AutocastExclusion>() || Regions.Reached.empty())
      continue;
    const std::string Obstacle =
        Context.obstacleToRespelling(*Keys, CheckId::AutocastForward);
    if (Obstacle.empty())
      Decisions.push_back(
          {CheckId::AutocastForward, Action::ConvertExclusion, Keys});
    else
      Decisions.push_back(
          {CheckId::AutocastForward, Action::Caution, Keys,
           "this guard means fp32 only if its keys are wrapped in "
           "'mezzo::fp32_keys', but " +
               Obstacle});
  }
  return Decisions;
}

} // namespace mezzo
