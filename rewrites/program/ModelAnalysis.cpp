#include "rewrites/program/ModelAnalysis.h"

using namespace llvm;

namespace mezzo {

static constexpr auto IsLayer = IsSite<site::Layer, site::Container>;

bool isLayerOrProduct(const Site &Found) {
  return IsLayer(Found) || Found.is<site::Product, site::LightLayer>();
}

ModelAnalysis::ModelAnalysis(const Program &Linked)
    : Whole(Linked), Calls(Whole), Flows(Calls), Plain(Calls, Flows) {
  Layers = Calls.functionsReaching([&](const Site &Found) {
    return IsLayer(Found) || Plain.Products.contains(&Found);
  });
  Products = Calls.functionsReaching(IsSite<site::Product>);
  const Reaching WeightReaders =
      Calls.functionsReaching([&](const Site &Found) {
        return Calls.ownerOf(Found).ReadsModuleTensors;
      });
  UsesWeights.insert_range(make_first_range(WeightReaders));

  ModelOutputs = Flows.downstreamOf([&](const Site &Found) {
    return isEntry(Found) || Found.is<site::Product>();
  });
  Parameters = Flows.downstreamOf(IsSite<site::Parameters, site::Weights>,
                                  FlowKind::Alias, isLayerOrProduct);
  Learned = Flows.downstreamOf([&](const Site &Found) {
    return Found.is<site::Parameters, site::Weights, site::Trainable,
                    site::Layer, site::LightLayer, site::Container>() ||
           Plain.Products.contains(&Found) ||
           (Found.is<site::Argument>() &&
            Calls.isCalledIndirectly(Calls.ownerOf(Found)));
  });
  FeedsMagnitude = Flows.upstreamOf(IsSite<site::Magnitude>, FlowKind::Reshaped,
                                    isLayerOrProduct);
  WeightViews = Flows.downstreamOf(
      IsSite<site::Parameters, site::Weights, site::Trainable>,
      FlowKind::Reshaped, isLayerOrProduct);
  Gradients = Flows.downstreamOf(IsSite<site::GradientUse>, FlowKind::Widened,
                                 isLayerOrProduct);
  const ValueSet Multiplied = Flows.upstreamOf(
      [&](const Site &Found) { return Plain.Products.contains(&Found); },
      FlowKind::Alias);
  PlainWeights = Flows.downstreamOf(
      [&](const Site &Found) {
        return Found.is<site::Trainable>() && Multiplied.contains(Found);
      },
      FlowKind::Alias, isLayerOrProduct);
  FeedsUpdate = Flows.upstreamOf(IsSite<site::Trainable, site::WrittenValue>,
                                 FlowKind::Computed, isLayerOrProduct);
  FinalCasts = findNeverFollowedBy(Calls, IsSite<site::ModelCast>,
                                   IsSite<site::Backward>);

  // Outer scopes come first, so inner ones overwrite them.
  for (const Site *Scope : Calls.sites())
    if (Scope->is<site::Region, site::Island>())
      for (const Site *Inside : Calls.sitesFrom(Scope->Where))
        if (!Scope->has(&site::Region::ExcludesArguments) ||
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

bool ModelAnalysis::isPlainEntry(const Site &Found) const {
  return Plain.Products.contains(&Found) ||
         (Found.has(&site::Call::ReturnsTensors) &&
          any_of(Calls.targetsOf(Found), [&](const Function *Target) {
            return Plain.Functions.contains(Target);
          }));
}

bool ModelAnalysis::isEntry(const Site &Found) const {
  if (isPlainEntry(Found))
    return true;
  if (!Found.is<site::Call>())
    return IsLayer(Found);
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
  return Found.is<site::Product>() || firstReached(Found, Products);
}

bool ModelAnalysis::updatesByHand(const Site &Found) const {
  if (Found.is<site::ManualUpdate, site::HiddenStep>())
    return !Found.has(&site::HiddenStep::IsInactive);
  if (!(Found.is<site::Write, site::RawAccess>() ||
        Found.has(&site::CustomFunction::IsForeign)) ||
      !WeightViews.contains(Found))
    return false;
  // Flows do not follow pointers, so one to any gradient may be meant.
  const bool IsWrite = Found.is<site::Write>();
  return any_of(IsWrite ? Calls.sitesAt(Found.Where) : Calls.sites(),
                [&](const Site *Other) {
                  return (IsWrite ? Other->is<site::WrittenValue>()
                                  : Other->hasKindOf(Found)) &&
                         Gradients.contains(*Other);
                });
}

bool ModelAnalysis::isModelDerivative(const Site &Found) const {
  return Found.is<site::AutogradGrad>() && !Found.isConverted() &&
         !FeedsMagnitude.contains(Found) &&
         none_of(Calls.sitesAt(Found.Where), [&](const Site *Inputs) {
           return Inputs->is<site::GradientRequest>() &&
                  (readsParameter(*Inputs) || (PlainWeights.contains(*Inputs) &&
                                               FeedsUpdate.contains(Found)));
         });
}

} // namespace mezzo
