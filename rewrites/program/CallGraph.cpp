#include "rewrites/program/CallGraph.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

using namespace llvm;

namespace mezzo {

CallGraph::CallGraph(const Program &Whole) {
  // Each file that includes a header has its own copy of the inline functions.
  StringMap<const FileFacts *> Definer;
  for (const FileFacts *File : Whole.Files)
    for (const Function &Defined : File->Functions) {
      if (Definer.try_emplace(Defined.Id, File).first->second != File)
        continue;
      All.push_back(&Defined);
      ById[Defined.Id].push_back(&Defined);
      for (const std::string &Base : Defined.Overrides)
        ById[Base].push_back(&Defined);
    }

  SetVector<const Function *> InContainers, Mentioned;
  for (const FileFacts *File : Whole.Files)
    for (const std::string &Forward : File->Contained)
      InContainers.insert_range(ById.lookup(Forward));
  for (const Function *Defined : All)
    for (const Site &Found : Defined->Sites) {
      Owners[&Found] = Defined;
      if (Found.is<site::FunctionalRef>())
        InContainers.insert_range(targetsOf(Found));
      if (Found.is<site::FunctionRef, site::FunctionalRef>())
        Mentioned.insert_range(
            make_filter_range(targetsOf(Found), [](auto *Target) {
              return Target->TakesTensors;
            }));
    }
  Contained.assign(InContainers.begin(), InContainers.end());
  Callbacks.assign(Mentioned.begin(), Mentioned.end());
  CalledIndirectly.insert_range(concat<const Function *>(Contained, Callbacks));

  for (const Function *Caller : All) {
    FunctionSet Called{Caller};
    for (const Site &Found : Caller->Sites)
      for (const Function *Target : targetsOf(Found))
        if (Called.insert(Target).second)
          Callers[Target].push_back(Caller);
  }

  findRoots(Whole.HasMain || Whole.IsBesideMain);
  Reachable = closureOf(Roots);
  for (const Function *Defined : Reachable)
    append_range(Sites, make_pointer_range(Defined->Sites));
  stable_sort(Sites, [](const Site *Left, const Site *Right) {
    return Left->Where < Right->Where;
  });
  for (const Site *Found : Sites)
    for (const Function *Target : targetsOf(*Found))
      CallSites[Target].push_back(Found);
}

void CallGraph::findRoots(bool HasMain) {
  const auto Trains = functionsReaching(IsSite<site::Backward, site::Step>);
  for (const Function *Defined : All) {
    // A model's method that nothing calls is not where the model is entered.
    const bool IsModelCode = (Defined->Role == FunctionRole::ModuleMethod ||
                              Defined->Annotated != Annotation::None) &&
                             !Trains.contains(Defined);
    if (Defined->Role == FunctionRole::Main ||
        (!Callers.contains(Defined) && !IsModelCode &&
         (Defined->MayBeRoot || !HasMain)))
      Roots.push_back(Defined);
  }
}

ArrayRef<const Function *> CallGraph::targetsOf(const Site &Found) const {
  if (Found.is<site::Container>())
    return Contained;
  if (Found.has(&site::IndirectCall::PassesTensors))
    return Callbacks;
  const auto *Use = Found.getIf<site::UsesFunction>();
  return Use ? named(Use->FunctionId) : ArrayRef<const Function *>();
}

ArrayRef<const Site *> CallGraph::callsOf(const Function &Target) const {
  const auto Known = CallSites.find(&Target);
  if (Known == CallSites.end())
    return {};
  return Known->second;
}

ArrayRef<const Function *> CallGraph::named(StringRef Id) const {
  const auto Known = ById.find(Id);
  if (Known == ById.end())
    return {};
  return Known->second;
}

ArrayRef<const Site *> CallGraph::sitesFrom(const Span &Where) const {
  const auto Begin = partition_point(
      Sites, [&](const Site *Found) { return Found->Where < Where; });
  const auto End = std::find_if(Begin, Sites.end(), [&](const Site *Found) {
    return !Where.contains(Found->Where);
  });
  return ArrayRef(Sites).slice(Begin - Sites.begin(), End - Begin);
}

ArrayRef<const Site *> CallGraph::sitesAt(const Span &Where) const {
  return sitesFrom(Where).take_while(
      [&](const Site *Found) { return Found->Where == Where; });
}

std::vector<const Function *>
CallGraph::closureOf(std::vector<const Function *> Starts) const {
  FunctionSet Seen(from_range, Starts);
  for (size_t I = 0; I < Starts.size(); ++I)
    for (const Site &Found : Starts[I]->Sites)
      for (const Function *Target : targetsOf(Found))
        if (Seen.insert(Target).second)
          Starts.push_back(Target);
  return Starts;
}

FunctionSet CallGraph::closureOf(FunctionRole Role) const {
  std::vector<const Function *> Starts;
  copy_if(Reachable, std::back_inserter(Starts),
          [&](const Function *Defined) { return Defined->Role == Role; });
  return {from_range, closureOf(std::move(Starts))};
}

DenseMap<const Function *, const Site *>
CallGraph::functionsReaching(SiteFilter Filter) const {
  DenseMap<const Function *, const Site *> Nearest;
  std::vector<const Function *> Queue;
  for (const Function *Defined : All)
    if (const auto Found = find_if(Defined->Sites, Filter);
        Found != Defined->Sites.end()) {
      Nearest[Defined] = &*Found;
      Queue.push_back(Defined);
    }
  for (size_t I = 0; I < Queue.size(); ++I) {
    const Site *Cause = Nearest[Queue[I]];
    const auto Known = Callers.find(Queue[I]);
    if (Known == Callers.end())
      continue;
    for (const Function *Caller : Known->second)
      if (Nearest.try_emplace(Caller, Cause).second)
        Queue.push_back(Caller);
  }
  return Nearest;
}

} // namespace mezzo
