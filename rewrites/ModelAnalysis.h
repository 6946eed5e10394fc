#pragma once

#include "rewrites/FlowGraph.h"

#include <optional>

namespace mezzo {

/// Says which calls of a program enter a model, and what would go wrong if a
/// region were put around one.
class ModelAnalysis {
public:
  explicit ModelAnalysis(const Program &Whole);
  ModelAnalysis(const ModelAnalysis &) = delete;

  /// A layer, or a module's method that reaches one or multiplies by a weight.
  bool isEntry(const Site &Found) const;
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

  /// Whether this takes a gradient that no optimizer step guards.
  bool isDerivative(const Site &Found) const {
    return Found.Kind == SiteKind::Derivative || Unstepped.contains(&Found);
  }

  struct Hazard {
    const Site *Where;
    std::string Reason;
  };
  /// The first reason why this text, with all that it runs, cannot be a region.
  std::optional<Hazard> hazardIn(const Span &Text) const;

  /// The innermost region or island that is written around a site.
  const Site *writtenScopeOf(const Site &Found) const {
    return WrittenScopes.lookup(&Found);
  }

  const CallGraph Calls;
  const FlowGraph Flows;

private:
  using Reaching = llvm::DenseMap<const Function *, const Site *>;

  const Site *firstReached(const Site &Found, const Reaching &Table) const;
  /// Empty for a site that is safe in a region.
  std::string hazardAt(const Site &Found) const;

  ValueSet ModelOutputs;
  Reaching Layers, Products, Hazards;
  FunctionSet UsesWeights;
  llvm::DenseSet<const Site *> Unstepped;
  llvm::DenseMap<const Site *, const Site *> WrittenScopes;
};

} // namespace mezzo
