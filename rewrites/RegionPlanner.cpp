#include "rewrites/RegionPlanner.h"

#include <queue>

using namespace llvm;

namespace mezzo {
namespace {

bool isKind(const Site *Found, SiteKind Kind) {
  return Found && Found->Kind == Kind;
}

class RegionPlanner {
public:
  RegionPlanner(const ModelAnalysis &Models, const Vetoes &Vetoed)
      : Models(Models), Calls(Models.Calls), Vetoed(Vetoed),
        FeedsDerivative(Models.Flows.upstreamOf(
            [&](const Site &Found) { return Models.isDerivative(Found); })),
        FeedsBackward(Models.Flows.upstreamOf(SiteKind::Backward)),
        FeedsProbe(Models.Flows.upstreamOf(SiteKind::Probe)) {}

  RegionPlan run() {
    findKeptFunctions();
    for (const Function *Root : Calls.roots())
      enterOutside(Root);
    // A lambda is entered after the function that holds it, so by then it is
    // known whether a new region covers it.
    for (; !Outside.empty(); Outside.pop())
      planFunction(*Outside.front());
    markLowered();
    keepFp32Products();
    return std::move(Plan);
  }

private:
  /// Why nothing that this entry runs may be 16-bit, or empty.
  std::string reasonToKeep(const Site &Entry) const {
    if (const auto Veto = Vetoed.find({Topic::Regions, Entry.Where});
        Veto != Vetoed.end())
      return Veto->second;
    return FeedsDerivative.contains(Entry)
               ? "it feeds a gradient that is taken with no loss scale"
               : "";
  }

  void findKeptFunctions() {
    std::vector<const Function *> Starts;
    for (const Function *Defined : Calls.functions())
      if (Defined->Role == FunctionRole::AutogradFunction)
        Starts.push_back(Defined);
    for (const Site *Found : Calls.sites())
      if (Found->Kind == SiteKind::Call &&
          (isKind(Models.writtenScopeOf(*Found), SiteKind::Island) ||
           Vetoed.count({Topic::Regions, Found->Where})))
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
      if (Found.Kind == SiteKind::Product && !Found.WantsFp32 &&
          FeedsBackward.contains(Found))
        decline(Found, "it is not part of a model call that runs in 16 bits; "
                       "wrap it in 'mezzo::autocast' if it should be");
      for (const Function *Target : Calls.targetsOf(Found))
        enterOutside(Target);
    }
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
    Reason = obstacleTo(Entry);
    const auto Hazard =
        Reason.empty() ? Models.hazardIn(Entry.Where) : std::nullopt;
    if (Hazard || !Reason.empty()) {
      Decision &Declined =
          decline(Entry, Hazard ? "it runs code that needs fp32" : Reason);
      if (Models.callsLayers(Entry))
        Declined.What = Action::Descend;
      if (Hazard)
        Declined.Notes = {{Hazard->Where->Where, Hazard->Reason}};
      return true;
    }
    Plan.Decisions.push_back({Topic::Regions, Action::OpenRegion, &Entry});
    Plan.Lowered.insert_range(Calls.sitesFrom(Entry.Where));
    keepProductsInArguments(Entry);
    return false;
  }

  /// One text serves every instantiation of a template, so all must allow it.
  std::string obstacleTo(const Site &Entry) const {
    for (const Site *Twin : Calls.sitesAt(Entry.Where)) {
      if (!Twin->Obstacle.empty())
        return Twin->Obstacle;
      if (Twin->Kind == SiteKind::Call && Models.runsProducts(*Twin) &&
          !Models.runsLayers(*Twin))
        return "another instantiation of this template calls something that is "
               "not a model";
      // An upcast copy of one result would not be on the path to the others.
      if (Twin->ReturnsSeveral && FeedsProbe.contains(*Twin))
        return "the program asks for the gradient of one of its results";
    }
    return "";
  }

  Decision &decline(const Site &Found, std::string Reason) {
    return Plan.Decisions.emplace_back(
        Decision{Topic::Regions, Action::Decline, &Found, std::move(Reason)});
  }

  /// Arguments move into the region with the call, but a product that only
  /// prepares the input is no part of the model.
  void keepProductsInArguments(const Site &Entry) {
    if (Calls.ownerOf(Entry).Role == FunctionRole::ModuleMethod)
      return;
    for (const Site *Inside : Calls.sitesFrom(Entry.Where))
      if (Inside->Kind != SiteKind::Mention && Models.runsProducts(*Inside))
        keepProduct(*Inside);
  }

  void keepFp32Products() {
    for (const Site *Found : Calls.sites())
      if (Found->WantsFp32 && Plan.Lowered.contains(Found))
        keepProduct(*Found);
  }

  void keepProduct(const Site &Product) {
    const ArrayRef<const Site *> Inside = Calls.sitesFrom(Product.Where);
    if (!Product.Obstacle.empty() || InIslands.contains(&Product) ||
        Vetoed.count({Topic::Regions, Product.Where}) ||
        any_of(Inside,
               [&](const Site *Part) { return Models.runsLayers(*Part); }))
      return;
    Plan.Decisions.push_back({Topic::Regions, Action::KeepProduct, &Product});
    InIslands.insert_range(Inside);
  }

  void markLowered() {
    std::vector<const Site *> Queue;
    const auto Lower = [&](const Site &Found) {
      const bool IsKept =
          InIslands.contains(&Found) ||
          isKind(Models.writtenScopeOf(Found), SiteKind::Island);
      if (!IsKept && Plan.Lowered.insert(&Found).second)
        Queue.push_back(&Found);
    };
    const auto Planned = std::exchange(Plan.Lowered, {});
    for (const Site *Found : Calls.sites())
      if (Planned.contains(Found) ||
          isKind(Models.writtenScopeOf(*Found), SiteKind::Region))
        Lower(*Found);
    FunctionSet Inside;
    while (!Queue.empty()) {
      const Site &Next = *Queue.back();
      Queue.pop_back();
      for (const Function *Target : Calls.targetsOf(Next))
        if (Inside.insert(Target).second)
          for_each(Target->Sites, Lower);
    }
  }

  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const Vetoes &Vetoed;
  const ValueSet FeedsDerivative, FeedsBackward, FeedsProbe;

  RegionPlan Plan;
  /// Functions that may run outside every region, and are still to be planned.
  std::queue<const Function *> Outside;
  FunctionSet SeenOutside;
  /// Those in which a new region would undo someone's wish for fp32.
  FunctionSet Kept;
  DenseSet<const Site *> InIslands;
};

} // namespace

RegionPlan planRegions(const ModelAnalysis &Models, const Vetoes &Vetoed) {
  return RegionPlanner(Models, Vetoed).run();
}

} // namespace mezzo
