#pragma once

#include "rewrites/CallGraph.h"
#include "llvm/ADT/StringSet.h"

namespace mezzo {

/// The values that a search of the flow graph reached.
class ValueSet {
public:
  bool contains(const Site &Found) const {
    return Names.contains(Found.value());
  }

private:
  friend class FlowGraph;
  llvm::StringSet<> Names;
};

/// Where a program's tensors may go. It ignores order and calling context, so
/// it errs towards "may".
class FlowGraph {
public:
  explicit FlowGraph(const CallGraph &Calls);

  /// What the chosen sites' results may become.
  ValueSet downstreamOf(SiteFilter Starts) const {
    return search(Forward, Starts);
  }
  /// What may flow into the chosen sites.
  ValueSet upstreamOf(SiteFilter Starts) const {
    return search(Backward, Starts);
  }
  ValueSet upstreamOf(SiteKind Kind) const {
    return upstreamOf([&](const Site &Found) { return Found.Kind == Kind; });
  }

private:
  using Edges = llvm::StringMap<llvm::SmallVector<std::string, 1>>;

  ValueSet search(const Edges &Direction, SiteFilter Starts) const;

  const CallGraph &Calls;
  Edges Forward, Backward;
};

} // namespace mezzo
