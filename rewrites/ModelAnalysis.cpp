#include "rewrites/ModelAnalysis.h"

#include "rewrites/UnsteppedBackwards.h"

using namespace llvm;

namespace mezzo {

static bool isLayer(const Site &Found) {
  return Found.Kind == SiteKind::Layer || Found.Kind == SiteKind::Container;
}

static bool isProduct(const Site &Found) {
  return Found.Kind == SiteKind::Product;
}

ModelAnalysis::ModelAnalysis(const Program &Whole)
    : Calls(Whole), Flows(Calls), Unstepped(findUnsteppedBackwards(Calls)) {
  Layers = Calls.functionsReaching(isLayer);
  Products = Calls.functionsReaching(isProduct);
  const Reaching WeightReaders =
      Calls.functionsReaching([&](const Site &Found) {
        return Calls.ownerOf(Found).ReadsModuleTensors;
      });
  UsesWeights.insert_range(make_first_range(WeightReaders));

  ModelOutputs = Flows.downstreamOf(
      [&](const Site &Found) { return isEntry(Found) || isProduct(Found); });
  Hazards = Calls.functionsReaching(
      [&](const Site &Found) { return !hazardAt(Found).empty(); });

  // Outer scopes come first, so the innermost has the last word.
  for (const Site *Scope : Calls.sites())
    if (Scope->Kind == SiteKind::Region || Scope->Kind == SiteKind::Island)
      for (const Site *Inside : Calls.sitesFrom(Scope->Where))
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
    return Target->Role == FunctionRole::ModuleMethod &&
           (Layers.contains(Target) ||
            (Products.contains(Target) && UsesWeights.contains(Target)));
  });
}

bool ModelAnalysis::runsProducts(const Site &Found) const {
  return isProduct(Found) || firstReached(Found, Products);
}

std::string ModelAnalysis::hazardAt(const Site &Found) const {
  switch (Found.Kind) {
  case SiteKind::Hazard:
    return Found.Reason;
  case SiteKind::ValueHazard:
    // Flows do not enter containers or callbacks, so anything there counts.
    return readsModelOutput(Found) ||
                   Calls.isCalledIndirectly(Calls.ownerOf(Found))
               ? Found.Reason
               : "";
  case SiteKind::Backward:
  case SiteKind::Step:
    return "the model trains itself here";
  case SiteKind::Derivative:
    return "a derivative is taken here, with no loss scale";
  case SiteKind::Call:
    return Calls.isUnseen(Found) && (Found.PassesTensors || Found.PassesModel)
               ? "the body of '" + Found.Name + "' is not in sight"
               : "";
  default:
    return "";
  }
}

std::optional<ModelAnalysis::Hazard>
ModelAnalysis::hazardIn(const Span &Text) const {
  for (const Site *Inside : Calls.sitesFrom(Text)) {
    const Site *Found =
        hazardAt(*Inside).empty() ? firstReached(*Inside, Hazards) : Inside;
    if (Found)
      return Hazard{Found, hazardAt(*Found)};
    // Deeper in, a parameter leads only to the caller's own variables.
    for (const Function *Target : Calls.targetsOf(*Inside))
      for (const Site &Store : Target->Sites)
        if (Inside->Kind == SiteKind::Call &&
            Store.Kind == SiteKind::OutStore && readsModelOutput(Store))
          return Hazard{&Store, Store.Reason};
  }
  return std::nullopt;
}

} // namespace mezzo
