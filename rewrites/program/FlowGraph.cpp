#include "rewrites/program/FlowGraph.h"

using namespace llvm;

namespace mezzo {

void FlowGraph::add(StringRef From, StringRef To, FlowKind Via) {
  // Each map's keys own the names that the other's edges point to.
  auto &Source = *Forward.try_emplace(From).first;
  auto &Target = *Backward.try_emplace(To).first;
  Source.second.push_back({Target.getKey(), Via});
  Target.second.push_back({Source.getKey(), Via});
}

FlowGraph::FlowGraph(const CallGraph &Calls) : Calls(Calls) {
  for (const Function *Defined : Calls.functions())
    for (const Flow &Each : Defined->Flows)
      add(Each.From, Each.To, Each.Via);
  for (const Site *Found : Calls.sites())
    SitesByValue[Found->value()] = Found;

  // One file cannot know the targets of these calls. A hub for each kind keeps
  // the number of edges linear. A container's arguments are left out: through
  // them every container would seem to feed every other.
  for (const auto &[IsCall, Hub] :
       {std::pair(SiteFilter(IsSite<site::Container>), "container"),
        std::pair(SiteFilter(IsSite<site::IndirectCall>), "callback")}) {
    const std::string Result = resultValue(Hub);
    ArrayRef<const Function *> Targets;
    for (const Site *Found : Calls.sites())
      if (IsCall(*Found) && !Calls.targetsOf(*Found).empty()) {
        Targets = Calls.targetsOf(*Found);
        add(Result, Found->value(), FlowKind::Computed);
      }
    for (const Function *Target : Targets)
      add(resultValue(Target->Id), Result, FlowKind::Computed);
  }
  // A callback that takes no tensor may still return one.
  const std::string Produced = resultValue("producer");
  for (const Site *Found : Calls.sites())
    if (Found->is<site::IndirectCall>() &&
        !Found->has(&site::IndirectCall::PassesTensors))
      add(Produced, Found->value(), FlowKind::Widened);
    else if (Found->is<site::FunctionRef>())
      for (const Function *Target : Calls.targetsOf(*Found))
        if (!Target->TakesTensors)
          add(resultValue(Target->Id), Produced, FlowKind::Widened);
  // These say only that a callback's values may depend on what it is given.
  for (const Function *Callback : Calls.callbacks())
    for (const Site &Found : Callback->Sites)
      if (Found.is<site::Argument>())
        add(CallbackArguments, Found.value(), FlowKind::Widened);
}

ValueSet FlowGraph::search(const Edges &Direction, SiteFilter Starts,
                           FlowKind Most, SiteFilter Stops) const {
  ValueSet Reached;
  std::vector<const StringMapEntry<const Site *> *> Queue;
  for (const Site *Found : Calls.sites())
    if (Starts(*Found))
      if (const auto [Entry, IsNew] =
              Reached.Origins.try_emplace(Found->value(), Found);
          IsNew)
        Queue.push_back(&*Entry);
  for (size_t I = 0; I < Queue.size(); ++I) {
    const auto Known = Direction.find(Queue[I]->getKey());
    if (Known == Direction.end())
      continue;
    for (const Edge &Next : Known->second) {
      if (Next.Via > Most)
        continue;
      const auto [Entry, IsNew] =
          Reached.Origins.try_emplace(Next.To, Queue[I]->second);
      const Site *Found =
          IsNew && Stops ? SitesByValue.lookup(Next.To) : nullptr;
      if (IsNew && !(Found && Stops(*Found)))
        Queue.push_back(&*Entry);
    }
  }
  return Reached;
}

} // namespace mezzo
