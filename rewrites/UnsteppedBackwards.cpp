#include "rewrites/UnsteppedBackwards.h"

using namespace llvm;

namespace mezzo {

DenseSet<const Site *> findUnsteppedBackwards(const CallGraph &Calls) {
  const auto IsStep = [](const Site &Found) {
    return Found.Kind == SiteKind::Step;
  };
  const auto Steppers = Calls.functionsReaching(IsStep);
  const auto MayStep = [&](const Site &Found) {
    return IsStep(Found) ||
           any_of(Calls.targetsOf(Found), [&](const Function *Target) {
             return Steppers.contains(Target);
           });
  };
  // A callback that steps may run at any time.
  if (Steppers.empty() || any_of(Calls.sites(), [&](const Site *Found) {
        return Found->Kind == SiteKind::Mention && MayStep(*Found);
      }))
    return {};

  DenseMap<const Function *, unsigned> LastStepEnd;
  for (const Site *Found : Calls.sites())
    if (MayStep(*Found))
      LastStepEnd[&Calls.ownerOf(*Found)] = Found->Where.End;
  const auto StepFollowsHere = [&](const Site &Found) {
    return LastStepEnd.lookup(&Calls.ownerOf(Found)) > Found.FollowedFrom;
  };

  // The functions after whose return a step may come. Only `main` is known to
  // have no caller.
  std::vector<const Function *> Starts;
  copy_if(Calls.roots(), std::back_inserter(Starts), [](const Function *Root) {
    return Root->Role != FunctionRole::Main;
  });
  for (const Site *Found : Calls.sites())
    if (Found->Kind == SiteKind::Mention || StepFollowsHere(*Found))
      append_range(Starts, Calls.targetsOf(*Found));
  const FunctionSet Followed(from_range, Calls.closureOf(std::move(Starts)));

  DenseSet<const Site *> Unstepped;
  for (const Site *Found : Calls.sites())
    if (Found->Kind == SiteKind::Backward && !Found->IsConverted &&
        !StepFollowsHere(*Found) && !Followed.contains(&Calls.ownerOf(*Found)))
      Unstepped.insert(Found);
  return Unstepped;
}

} // namespace mezzo
