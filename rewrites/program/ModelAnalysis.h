#pragma once

#include "rewrites/program/PlainModels.h"

#include <set>

namespace mezzo {

/// For each function, the nearest site of some sort that it may run.
/// CallGraph::functionsReaching() makes these.
using Reaching = llvm::DenseMap<const Function *, const Site *>;

/// Whether the site is a library's layer or a product. In a region only these
/// make 16-bit tensors, and their results are never aliases.
bool isLayerOrProduct(const Site &Found);

/// What a program's sites mean as parts of a model, whatever is planned.
class ModelAnalysis {
public:
  explicit ModelAnalysis(const Program &Linked);
  ModelAnalysis(const ModelAnalysis &) = delete;

  /// Whether the site is an *entry*, a call that could be wrapped in a region:
  /// of a layer, of a function annotated `mezzo: autocast`, of a module's
  /// method that reaches a layer or multiplies by a weight, or of a plain
  /// model.
  bool isEntry(const Site &Found) const;
  /// Whether it is a product with a weight, or a function that returns those.
  bool isPlainEntry(const Site &Found) const;
  bool callsLayers(const Site &Found) const {
    return firstReached(Found, Layers);
  }
  /// Whether this is, or may run, a layer.
  bool runsLayers(const Site &Found) const {
    return isEntry(Found) || callsLayers(Found);
  }
  /// Whether this is, or may run, a matrix product written as a function.
  bool runsProducts(const Site &Found) const;
  /// Whether a model's output may flow into this.
  bool readsModelOutput(const Site &Found) const {
    return ModelOutputs.contains(Found);
  }
  bool viewsWeight(const Site &Found) const {
    return WeightViews.contains(Found);
  }
  bool readsGradient(const Site &Found) const {
    return Gradients.contains(Found);
  }
  /// Whether a parameter may flow into this unchanged.
  bool readsParameter(const Site &Found) const {
    return Parameters.contains(Found);
  }

  /// Whether anything that is learned may flow into this.
  bool dependsOnWeights(const Site &Found) const {
    return Learned.contains(Found);
  }
  /// Whether it is certain that nothing learned flows into this. Without `main`
  /// it never is, since the model may be built elsewhere.
  bool isUnlearned(const Site &Found) const {
    return Whole.HasMain && !dependsOnWeights(Found);
  }

  /// Whether this call of autograd::grad gives a result of the model, such as a
  /// force or a term of a differential equation. Those stay in fp32. A gradient
  /// penalty need not.
  bool isModelDerivative(const Site &Found) const;

  /// Whether this may change weights by their gradients, with no step of
  /// mezzo's around it. The gradient may be read in another function.
  bool updatesByHand(const Site &Found) const;

  /// Whether this casts a model after all training, for an export or for
  /// inference. Such a cast stays.
  bool isFinalCast(const Site &Found) const {
    return FinalCasts.contains(&Found);
  }

  /// The innermost region or island that is written around a site.
  const Site *writtenScopeOf(const Site &Found) const {
    return WrittenScopes.lookup(&Found);
  }
  template <class Scope> bool isWrittenIn(const Site &Found) const {
    const Site *Innermost = writtenScopeOf(Found);
    return Innermost && Innermost->is<Scope>();
  }

  /// The entry in `Table` of a function that the site may run, or null.
  const Site *firstReached(const Site &Found, const Reaching &Table) const;
  /// The site itself if it passes `Filter`, from which `Table` was made.
  const Site *selfOrFirstReached(const Site &Found, SiteFilter Filter,
                                 const Reaching &Table) const {
    return Filter(Found) ? &Found : firstReached(Found, Table);
  }

  const Program Whole;
  const CallGraph Calls;
  const FlowGraph Flows;

private:
  const PlainModels Plain;
  ValueSet ModelOutputs, Parameters, Learned, FeedsMagnitude;
  ValueSet WeightViews, Gradients, PlainWeights, FeedsUpdate;
  Reaching Layers, Products;
  FunctionSet UsesWeights;
  llvm::DenseSet<const Site *> FinalCasts;
  llvm::DenseMap<const Site *, const Site *> WrittenScopes;
};

/// The backward calls that differentiate only the program's own fp32 tensors,
/// with no model or weight upstream. They need no loss scale.
std::set<Span> findPlainBackwards(const ModelAnalysis &Models);

} // namespace mezzo
