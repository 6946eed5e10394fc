#include "rewrites/plan/Planners.h"

using namespace llvm;

namespace mezzo {

ExactProducts::ExactProducts(const PlanContext &Context,
                             const RegionPlan &Regions) {
  const ModelAnalysis &Models = Context.Models;
  const CallGraph &Calls = Context.Calls;
  const FlowGraph &Flows = Models.Flows;
  // A region's own lambda holds what the caller prepares, not the model.
  const auto IsInModel = [&](const Site &Found) {
    const Function &Owner = Calls.ownerOf(Found);
    return Owner.Role == FunctionRole::ModuleMethod ||
           Owner.Role == FunctionRole::ModuleSetup ||
           (!Models.writtenScopeOf(Found) && Regions.Inside.contains(&Owner));
  };
  const auto Spread = [&](SiteFilter Sources) {
    return Flows.downstreamOf(Sources, FlowKind::Reshaped, isLayerOrProduct);
  };
  // A region leaves narrow products in fp32 and checks the rest. Casts do not.
  const ValueSet Positions = Spread([&](const Site &Found) {
    return Context.Weights.UsesCasts && Found.is<site::Positions>() &&
           IsInModel(Found);
  });
  // On a model's input, `to(kFloat)` only turns bytes or doubles into floats.
  const ValueSet Upcast = Spread([&](const Site &Found) {
    return Found.is<site::Upcast>() && IsInModel(Found) &&
           Models.dependsOnWeights(Found);
  });
  const ValueSet Angles = Flows.upstreamOf(
      IsSite<site::Geometry>, FlowKind::Reshaped, isLayerOrProduct);

  for (const Site *Found : Calls.sites()) {
    const bool IsProduct = Found->is<site::Product>();
    if ((!IsProduct && !Found->is<site::Layer>()) ||
        !Regions.Nested.contains(Found) || !IsInModel(*Found))
      continue;
    if (Positions.contains(*Found))
      Reasons[Found] = "reads positions, which 16 bits would round";
    else if (Upcast.contains(*Found))
      Reasons[Found] = "reads a tensor that was upcast on purpose";
    else if (Angles.contains(*Found))
      Reasons[Found] =
          "gives angles or a matrix to invert, which 16 bits would spoil";
    else if (Models.isUnlearned(*Found) &&
             Calls.ownerOf(*Found).Annotated != Annotation::Autocast)
      Reasons[Found] =
          "involves nothing that is learned, so it is taken for geometry";
  }

  // Arguments move into the region with the call.
  for (const Decision &Made : Regions.Decisions)
    if (Made.What == Action::OpenRegion &&
        Calls.ownerOf(*Made.Subject).Role != FunctionRole::ModuleMethod)
      for (const Site *Inside : Calls.sitesFrom(Made.Subject->Where))
        if (!Inside->is<site::FunctionRef>() && Models.runsProducts(*Inside) &&
            !Models.runsLayers(*Inside))
          Reasons[Inside] =
              "only prepares the model's input, and would move into its region";
}

} // namespace mezzo
