#include "rewrites/program/CallGraph.h"

using namespace llvm;

namespace mezzo {

DenseSet<const Site *> findNeverFollowedBy(const CallGraph &Calls,
                                           SiteFilter IsEarlier,
                                           SiteFilter IsLater) {
  const auto Reachers = Calls.functionsReaching(IsLater);
  const auto MayRunLater = [&](const Site &Found) {
    return IsLater(Found) ||
           any_of(Calls.targetsOf(Found), [&](const Function *Target) {
             return Reachers.contains(Target);
           });
  };
  // A callback may run at any time.
  if (Reachers.empty() || any_of(Calls.sites(), [&](const Site *Found) {
        return Found->is<site::FunctionRef>() && MayRunLater(*Found);
      }))
    return {};

  DenseMap<const Function *, unsigned> LastLaterEnd;
  for (const Site *Found : Calls.sites())
    if (MayRunLater(*Found))
      LastLaterEnd[&Calls.ownerOf(*Found)] = Found->Where.End;
  const auto IsFollowedHere = [&](const Site &Found) {
    return LastLaterEnd.lookup(&Calls.ownerOf(Found)) > Found.FollowedFrom;
  };

  // The functions after whose return one may come. Only `main` is known to
  // have no caller.
  std::vector<const Function *> Starts;
  copy_if(Calls.roots(), std::back_inserter(Starts), [](const Function *Root) {
    return Root->Role != FunctionRole::Main;
  });
  for (const Site *Found : Calls.sites())
    if (Found->is<site::FunctionRef>() || IsFollowedHere(*Found))
      append_range(Starts, Calls.targetsOf(*Found));
  const FunctionSet Followed(from_range, Calls.closureOf(std::move(Starts)));

  DenseSet<const Site *> Unfollowed;
  for (const Site *Found : Calls.sites())
    if (IsEarlier(*Found) && !Found->isConverted() && !IsFollowedHere(*Found) &&
        !Followed.contains(&Calls.ownerOf(*Found)))
      Unfollowed.insert(Found);
  return Unfollowed;
}

} // namespace mezzo
