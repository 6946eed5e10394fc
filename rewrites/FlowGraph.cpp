#include "rewrites/FlowGraph.h"

using namespace llvm;

namespace mezzo {

FlowGraph::FlowGraph(const CallGraph &Calls) : Calls(Calls) {
  const auto Add = [&](const std::string &From, const std::string &To) {
    Forward[From].push_back(To);
    Backward[To].push_back(From);
  };
  for (const Function *Defined : Calls.functions())
    for (const Flow &Edge : Defined->Flows)
      Add(Edge.From, Edge.To);

  // One file cannot know the targets of these calls. A hub for each kind keeps
  // the number of edges linear. Arguments are left out: through them every
  // container would seem to feed every other.
  for (const auto &[Kind, Hub] : {std::pair(SiteKind::Container, "container"),
                                  std::pair(SiteKind::Indirect, "callback")}) {
    const std::string Result = resultValue(Hub);
    ArrayRef<const Function *> Targets;
    for (const Site *Found : Calls.sites())
      if (Found->Kind == Kind && !Calls.targetsOf(*Found).empty()) {
        Targets = Calls.targetsOf(*Found);
        Add(Result, Found->value());
      }
    for (const Function *Target : Targets)
      Add(resultValue(Target->Id), Result);
  }
}

ValueSet FlowGraph::search(const Edges &Direction, SiteFilter Starts) const {
  ValueSet Reached;
  std::vector<StringRef> Queue;
  const auto Reach = [&](StringRef Name) {
    if (const auto [Entry, IsNew] = Reached.Names.insert(Name); IsNew)
      Queue.push_back(Entry->getKey());
  };
  for (const Site *Found : Calls.sites())
    if (Starts(*Found))
      Reach(Found->value());
  while (!Queue.empty()) {
    const auto Next = Direction.find(Queue.back());
    Queue.pop_back();
    if (Next != Direction.end())
      for_each(Next->second, Reach);
  }
  return Reached;
}

} // namespace mezzo
