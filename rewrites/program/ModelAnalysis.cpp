#include "rewrites/program/ModelAnalysis.h"

#include "rewrites/program/ExecutionOrder.h"

using namespace llvm;

namespace mezzo {

static bool isLayer(const Site &Found) {
  return Found.Kind == SiteKind::Layer || Found.Kind == SiteKind::Container;
}

static bool isProduct(const Site &Found) {
  return Found.Kind == SiteKind::Product;
}

bool isLayerOrProduct(const Site &Found) {
  return isLayer(Found) || isProduct(Found) ||
         Found.Kind == SiteKind::LightLayer;
}

ModelAnalysis::ModelAnalysis(const Program &Linked)
    : Whole(Linked), Calls(Whole), Flows(Calls) {
  Layers = Calls.functionsReaching(isLayer);
  Products = Calls.functionsReaching(isProduct);
  const Reaching WeightReaders =
      Calls.functionsReaching([&](const Site &Found) {
        return Calls.ownerOf(Found).ReadsModuleTensors;
      });
  UsesWeights.insert_range(make_first_range(WeightReaders));

  ModelOutputs = Flows.downstreamOf(
      [&](const Site &Found) { return isEntry(Found) || isProduct(Found); });
  Parameters = Flows.downstreamOf(
      [](const Site &Found) {
        return Found.Kind == SiteKind::Parameters ||
               Found.Kind == SiteKind::Weights;
      },
      FlowKind::Alias, isLayerOrProduct);
  Learned = Flows.downstreamOf([&](const Site &Found) {
    return is_contained({SiteKind::Parameters, SiteKind::Weights,
                         SiteKind::Trainable, SiteKind::Layer,
                         SiteKind::LightLayer, SiteKind::Container},
                        Found.Kind) ||
           (Found.Kind == SiteKind::Argument &&
            Calls.isCalledIndirectly(Calls.ownerOf(Found)));
  });
  FeedsMagnitude = Flows.upstreamOf(
      [](const Site &Found) { return Found.Kind == SiteKind::Magnitude; },
      FlowKind::Reshaped, isLayerOrProduct);
  FinalCasts =
      findNeverFollowedBy(Calls, SiteKind::ModelCast, SiteKind::Backward);

  // Outer scopes come first, so inner ones overwrite them.
  for (const Site *Scope : Calls.sites())
    if (Scope->Kind == SiteKind::Region || Scope->Kind == SiteKind::Island)
      for (const Site *Inside : Calls.sitesFrom(Scope->Where))
        if (!Scope->SparesArguments ||
            (Inside->Where == Scope->Where &&
             &Calls.ownerOf(*Inside) == &Calls.ownerOf(*Scope)))
          WrittenScopes[Inside] = Scope;
}

const Site *ModelAnalysis::firstReached(const Site &Found,
                                        const Reaching &Table) const {
  for (const Function *Target : Calls.targetsOf(Found))
    if (const Site *Reached = Table.lookup(Target))
      return Reached;
  return nullptr;
}

bool ModelAnalysis::isEntry(const Site &Found) const {
  if (Found.Kind != SiteKind::Call)
    return isLayer(Found);
  // A module with products but no tensors of its own is a loss.
  return any_of(Calls.targetsOf(Found), [&](const Function *Target) {
    if (Target->Annotated == Annotation::Autocast)
      return true;
    return Target->Role == FunctionRole::ModuleMethod &&
           (Layers.contains(Target) ||
            (Products.contains(Target) && UsesWeights.contains(Target)));
  });
}

bool ModelAnalysis::runsProducts(const Site &Found) const {
  return isProduct(Found) || firstReached(Found, Products);
}

bool ModelAnalysis::isModelDerivative(const Site &Found) const {
  return Found.Kind == SiteKind::AutogradGrad && !Found.IsConverted &&
         !FeedsMagnitude.contains(Found) &&
         none_of(Calls.sitesAt(Found.Where), [&](const Site *Inputs) {
           return Inputs->Kind == SiteKind::GradientRequest &&
                  readsParameter(*Inputs);
         });
}

} // namespace mezzo
