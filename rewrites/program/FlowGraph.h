#pragma once

#include "rewrites/program/CallGraph.h"

namespace mezzo {

/// The values that a search of the flow graph reached.
class ValueSet {
public:
  bool contains(const Site &Found) const { return originOf(Found); }
  /// One of the starting sites from which the search came here, or null.
  const Site *originOf(const Site &Found) const {
    return Origins.empty() ? nullptr : Origins.lookup(Found.value());
  }

private:
  friend class FlowGraph;
  llvm::StringMap<const Site *> Origins;
};

/// Where a program's tensors may go. It ignores calling context and most of the
/// order of statements, so it may see a flow that never happens. Edits that
/// rest on it are therefore safe.
class FlowGraph {
public:
  explicit FlowGraph(const CallGraph &Calls);

  /// The values that the results of the `Starts` sites reach, along flows no
  /// stronger than `Most`. The search includes the `Stops` sites, but ends
  /// there.
  ValueSet downstreamOf(SiteFilter Starts, FlowKind Most = FlowKind::Widened,
                        SiteFilter Stops = nullptr) const {
    return search(Forward, Starts, Most, Stops);
  }
  /// What may flow into the chosen sites.
  ValueSet upstreamOf(SiteFilter Starts, FlowKind Most = FlowKind::Widened,
                      SiteFilter Stops = nullptr) const {
    return search(Backward, Starts, Most, Stops);
  }

private:
  struct Edge {
    llvm::StringRef To;
    FlowKind Via;
  };
  using Edges = llvm::StringMap<llvm::SmallVector<Edge, 1>>;

  void add(llvm::StringRef From, llvm::StringRef To, FlowKind Via);
  ValueSet search(const Edges &Direction, SiteFilter Starts, FlowKind Most,
                  SiteFilter Stops) const;

  const CallGraph &Calls;
  Edges Forward, Backward;
  llvm::StringMap<const Site *> SitesByValue;
};

} // namespace mezzo
