#include "rewrites/plan/RegionPlanner.h"

#include "rewrites/plan/Fp32Needs.h"

#include <queue>

using namespace llvm;

namespace mezzo {
namespace {

bool isOptedOut(const Function *Defined) {
  return Defined->Annotated == Annotation::Fp32;
}

class RegionPlanner {
public:
  RegionPlanner(const PlanContext &Context, const Fp32Needs &Needs,
                const NotesByPlace &Empty)
      : Context(Context), Needs(Needs), Empty(Empty), Models(Context.Models),
        Calls(Context.Calls),
        FeedsModelDerivative(Models.Flows.upstreamOf(
            [&](const Site &Found) { return Models.isModelDerivative(Found); },
            FlowKind::Widened, IsSite<site::Detach>)),
        FeedsUnscaled(Models.Flows.upstreamOf(
            [&](const Site &Found) {
              return Context.leavesGradientUnscaled(Found);
            },
            FlowKind::Widened, IsSite<site::Detach>)),
        FeedsBackward(Models.Flows.upstreamOf(IsSite<site::Backward>)),
        FeedsGradientRequest(
            Models.Flows.upstreamOf(IsSite<site::GradientRequest>)) {}

  RegionPlan run() {
    findKeptFunctions();
    for (const Function *Root : Calls.roots())
      enterOutside(Root);
    // A lambda is entered after the function that holds it, so by then it is
    // known whether a new region covers it.
    for (; !Outside.empty(); Outside.pop())
      planFunction(*Outside.front());
    findLoweredSites();
    return std::move(Plan);
  }

private:
  /// Why nothing that this entry runs may be 16-bit, or empty.
  std::string reasonToKeep(const Site &Entry) const {
    if (const auto Veto =
            Context.Vetoed.find({CheckId::AutocastForward, Entry.Where});
        Veto != Context.Vetoed.end())
      return Veto->second;
    if (Entry.is<site::Call>() && all_of(Calls.targetsOf(Entry), isOptedOut))
      return "its function is annotated 'mezzo: fp32'";
    if (FeedsModelDerivative.contains(Entry))
      return "its derivative is a result of the model";
    return FeedsUnscaled.contains(Entry)
               ? "its gradient is taken by a call that cannot be converted"
               : "";
  }

  void findKeptFunctions() {
    std::vector<const Function *> Starts;
    for (const Function *Defined : Calls.functions())
      if (Defined->Role == FunctionRole::AutogradFunction ||
          isOptedOut(Defined))
        Starts.push_back(Defined);
    for (const Site *Found : Calls.sites())
      if (Found->is<site::Call>() &&
          (Models.isWrittenIn<site::Island>(*Found) ||
           Context.Vetoed.count({CheckId::AutocastForward, Found->Where})))
        append_range(Starts, Calls.targetsOf(*Found));
    Kept.insert_range(Calls.closureOf(std::move(Starts)));
  }

  void enterOutside(const Function *Defined) {
    if (Defined->Role != FunctionRole::AutogradFunction &&
        SeenOutside.insert(Defined).second)
      Outside.push(Defined);
  }

  void planFunction(const Function &Defined) {
    for (const Site &Found : Defined.Sites) {
      if (Models.writtenScopeOf(Found) || Plan.Lowered.contains(&Found))
        continue;
      if (Models.isEntry(Found) && !planEntry(Found))
        continue;
      Plan.OutsideRegions.insert(&Found);
      if (Found.is<site::Product>() && FeedsBackward.contains(Found) &&
          !Models.isUnlearned(Found) && !isOptedOut(&Defined))
        declineProduct(Found);
      for (const Function *Target : Calls.targetsOf(Found))
        enterOutside(Target);
    }
  }

  void declineProduct(const Site &Product) {
    const Function &Owner = Calls.ownerOf(Product);
    // Neither main nor a training loop can be a region.
    const bool CanBeModel =
        Owner.Role != FunctionRole::Main &&
        none_of(Owner.Sites, IsSite<site::Backward, site::Step>);
    decline(Product,
            std::string("it is not part of a model call that runs in 16 bits; "
                        "if it should be, ") +
                (CanBeModel ? "write '// mezzo: autocast' above its function"
                            : "wrap it in 'mezzo::autocast'"));
  }

  /// Returns whether to go on into the functions that the entry calls.
  bool planEntry(const Site &Entry) {
    std::string Reason = reasonToKeep(Entry);
    if (Reason.empty() && Kept.contains(&Calls.ownerOf(Entry)))
      Reason = "its function is also called from code that must stay in fp32";
    if (!Reason.empty()) {
      decline(Entry, Reason);
      return false;
    }
    if (const auto Exact = Empty.find(Entry.Where); Exact != Empty.end()) {
      decline(Entry, "all of its products must be exact").Notes = {
          Exact->second};
      return false;
    }
    Reason = obstacleTo(Entry);
    const auto Hazard = Reason.empty() ? Needs.hazardIn(Entry) : std::nullopt;
    if (Hazard || !Reason.empty()) {
      Decision &Declined =
          decline(Entry, Hazard ? "it runs code that needs fp32" : Reason);
      if (Models.callsLayers(Entry))
        Declined.What = Action::StaysFp32BetweenLayers;
      if (Hazard)
        Declined.Notes = {*Hazard};
      return true;
    }
    Plan.Decisions.push_back(
        {CheckId::AutocastForward, Action::OpenRegion, &Entry});
    Plan.Lowered.insert_range(Calls.sitesFrom(Entry.Where));
    return false;
  }

  std::string obstacleTo(const Site &Entry) const {
    if (std::string Reason =
            Context.obstacleTo(Entry, CheckId::AutocastForward);
        !Reason.empty())
      return Reason;
    for (const Site *Instance : Calls.sitesAt(Entry.Where)) {
      if (Instance->hidesTensors() &&
          (!Instance->is<site::Call>() || !Models.isEntry(*Instance)))
        return "it returns an object whose tensors a region cannot upcast";
      if (Instance->is<site::Call>() && Models.runsProducts(*Instance) &&
          !Models.runsLayers(*Instance))
        return "another instantiation of this template calls something that is "
               "not a model";
      // An upcast copy of one result would not be on the path to the others.
      if (Instance->has(&site::Wrappable::ReturnsSeveral) &&
          FeedsGradientRequest.contains(*Instance))
        return "the program asks for the gradient of one of its results";
    }
    return "";
  }

  Decision &decline(const Site &Found, std::string Reason) {
    return Plan.Decisions.emplace_back(Decision{CheckId::AutocastForward,
                                                Action::CallStaysFp32, &Found,
                                                std::move(Reason)});
  }

  /// `Starts`, and the sites of all that they run, as far as they pass
  /// `Filter`.
  SiteSet spread(std::vector<const Site *> Starts, SiteFilter Filter,
                 FunctionSet &Entered) const {
    SiteSet Found;
    while (!Starts.empty()) {
      const Site &Next = *Starts.back();
      Starts.pop_back();
      if (!Filter(Next) || !Found.insert(&Next).second)
        continue;
      for (const Function *Target : Calls.targetsOf(Next))
        if (Entered.insert(Target).second)
          append_range(Starts, make_pointer_range(Target->Sites));
    }
    return Found;
  }

  void findLoweredSites() {
    std::vector<const Site *> Starts;
    for (const Site *Found : Calls.sites())
      if (Plan.Lowered.contains(Found) ||
          Models.isWrittenIn<site::Region>(*Found))
        Starts.push_back(Found);
    FunctionSet Visited;
    Plan.Reached = spread(Starts, [](const Site &) { return true; }, Visited);
    Plan.Lowered = spread(
        Starts,
        [&](const Site &Found) {
          return Found.is<site::Fp32Function>() ||
                 (!Models.isWrittenIn<site::Island>(Found) &&
                  !isOptedOut(&Calls.ownerOf(Found)));
        },
        Plan.Inside);

    std::set<Span> Outermost;
    for (const Decision &Made : Plan.Decisions)
      if (Made.What == Action::OpenRegion)
        Outermost.insert(Made.Subject->Where);
    for (const Site *Found : Plan.Lowered)
      if (Plan.Inside.contains(&Calls.ownerOf(*Found)) ||
          (!Found->is<site::Region>() && !Outermost.count(Found->Where)))
        Plan.Nested.insert(Found);
  }

  const PlanContext &Context;
  const Fp32Needs &Needs;
  const NotesByPlace &Empty;
  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const ValueSet FeedsModelDerivative, FeedsUnscaled, FeedsBackward,
      FeedsGradientRequest;

  RegionPlan Plan;
  /// Functions that may run outside every region, and are still to be planned.
  std::queue<const Function *> Outside;
  FunctionSet SeenOutside;
  /// Functions that are called from code that must stay in fp32. They get no
  /// region.
  FunctionSet Kept;
};

} // namespace

RegionPlan planRegions(const PlanContext &Context, const Fp32Needs &Needs,
                       const NotesByPlace &Empty) {
  return RegionPlanner(Context, Needs, Empty).run();
}

} // namespace mezzo
