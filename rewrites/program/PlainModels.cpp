#include "rewrites/program/PlainModels.h"

#include "rewrites/program/ModelAnalysis.h"

using namespace llvm;

namespace mezzo {

using SiteList = SmallVector<const Site *>;

static SiteList operandsOf(const Site &Product, const CallGraph &Calls) {
  SiteList Operands;
  for (const Site *Inside : Calls.sitesFrom(Product.Where))
    if (Inside->is<site::Operand>() && Inside->Where != Product.Where &&
        &Calls.ownerOf(*Inside) == &Calls.ownerOf(Product) &&
        (Operands.empty() || !Operands.back()->Where.contains(Inside->Where)))
      Operands.push_back(Inside);
  return Operands;
}

static SiteList
productsWhere(const CallGraph &Calls,
              function_ref<bool(const Site &, const SiteList &)> Holds) {
  SiteList Found;
  copy_if(Calls.sites(), std::back_inserter(Found), [&](const Site *Each) {
    return Each->is<site::Product>() && Holds(*Each, operandsOf(*Each, Calls));
  });
  return Found;
}

static SiteList productsOfTrainedWeights(const CallGraph &Calls,
                                         const FlowGraph &Flows,
                                         const ValueSet &Computed) {
  const ValueSet OfWeights = Flows.downstreamOf(
      IsSite<site::Parameters, site::Weights, site::Trainable>,
      FlowKind::Computed, isLayerOrProduct);
  // An update may have products too, and leaves a weight a weight.
  const ValueSet Same = Flows.downstreamOf(IsSite<site::Trainable>,
                                           FlowKind::Alias, isLayerOrProduct);
  const auto IsWeight = [&](const Site *Operand) {
    return Same.contains(*Operand) ||
           (OfWeights.contains(*Operand) && !Computed.contains(*Operand));
  };
  // Others prepare or measure the weights, as an initialiser or a probe does.
  const ValueSet Trained =
      Flows.upstreamOf(IsSite<site::Backward, site::AutogradGrad>);
  const bool Trains = Calls.has<site::Backward>();
  return productsWhere(
      Calls, [&](const Site &Product, const SiteList &Operands) {
        return any_of(Operands, IsWeight) && !all_of(Operands, IsWeight) &&
               (!Trains || Trained.contains(Product));
      });
}

/// Weights that are only loaded show in the shape of a network: a product, an
/// activation, and another product.
static SiteList productsOfLoadedWeights(const CallGraph &Calls,
                                        const FlowGraph &Flows,
                                        const ValueSet &Computed) {
  const ValueSet Hidden = Flows.downstreamOf([&](const Site &Found) {
    return Found.is<site::Activation>() && Computed.contains(Found);
  });
  const SiteList WithConstant =
      productsWhere(Calls, [&](const Site &Product, const SiteList &Operands) {
        const size_t Weight = Product.calleeName() == "mv"      ? 0
                              : Product.calleeName() == "addmm" ? 2
                                                                : 1;
        return Weight < Operands.size() &&
               !Computed.contains(*Operands[Weight]);
      });
  const DenseSet<const Site *> Candidates(from_range, WithConstant);
  const ValueSet InNetwork = Flows.upstreamOf([&](const Site &Found) {
    return Candidates.contains(&Found) && Hidden.contains(Found);
  });
  return SiteList(make_filter_range(WithConstant, [&](const Site *Product) {
    return InNetwork.contains(*Product);
  }));
}

PlainModels::PlainModels(const CallGraph &Calls, const FlowGraph &Flows) {
  // An update by its gradient leaves a weight a weight.
  const ValueSet Computed =
      Flows.downstreamOf(isLayerOrProduct, FlowKind::Widened,
                         IsSite<site::AutogradGrad, site::GradientUse>);
  Products.insert_range(productsOfTrainedWeights(Calls, Flows, Computed));
  if (none_of(make_pointee_range(Calls.sites()),
              IsSite<site::Backward, site::Layer, site::Container>))
    Products.insert_range(productsOfLoadedWeights(Calls, Flows, Computed));
  for (const FunctionRole Role :
       {FunctionRole::ModuleSetup, FunctionRole::OptimizerStep})
    for (const Function *Defined : Calls.closureOf(Role))
      for (const Site &Found : Defined->Sites)
        Products.erase(&Found);

  const Reaching DoMore = Calls.functionsReaching([&](const Site &Found) {
    return Found.is<site::Layer, site::Container, site::Backward, site::Step,
                    site::AutogradGrad, site::BatchRead, site::Region>() ||
           (Found.is<site::Product>() &&
            Calls.ownerOf(Found).Role == FunctionRole::ModuleMethod);
  });
  const Reaching Multiply = Calls.functionsReaching(
      [&](const Site &Found) { return Products.contains(&Found); });
  for (const Function *Defined : make_first_range(Multiply))
    if (Defined->Role == FunctionRole::Plain && !DoMore.contains(Defined))
      Functions.insert(Defined);
}

} // namespace mezzo
