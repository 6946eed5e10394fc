#include "rewrites/ScalingPlanner.h"

#include <set>

using namespace llvm;

namespace mezzo {
namespace {

class ScalingPlanner {
public:
  ScalingPlanner(const ModelAnalysis &Models, const Vetoes &Vetoed)
      : Models(Models), Calls(Models.Calls), Vetoed(Vetoed) {}

  std::vector<Decision> run() {
    const FunctionSet InOptimizers = closureOfRole(FunctionRole::OptimizerStep);
    const FunctionSet InAutograd =
        closureOfRole(FunctionRole::AutogradFunction);
    for (const Site *Found : Calls.sites()) {
      const Function *Owner = &Calls.ownerOf(*Found);
      if (Found->Kind == SiteKind::Backward && InAutograd.contains(Owner))
        withhold(*Found, "a backward pass starts inside an autograd function, "
                         "where its gradients could not be unscaled");
      // mezzo::step has already decided by the time an optimizer's own runs.
      else if (!InOptimizers.contains(Owner))
        planSite(*Found);
    }
    requirePairs();
    if (!Steps.empty() && !all_of(Steps, isConverted))
      planAttachments();
    return std::move(Decisions);
  }

private:
  static bool isConverted(const Site *Found) { return Found->IsConverted; }

  FunctionSet closureOfRole(FunctionRole Role) const {
    std::vector<const Function *> Starts;
    copy_if(Calls.functions(), std::back_inserter(Starts),
            [&](const Function *Defined) { return Defined->Role == Role; });
    return {from_range, Calls.closureOf(std::move(Starts))};
  }

  void add(Action What, const Site &Found, std::string Reason = {}) {
    Decisions.push_back({Topic::Scaling, What, &Found, std::move(Reason)});
  }

  void withhold(const Site &Found, std::string Reason) {
    add(Action::Withhold, Found, std::move(Reason));
  }

  void planSite(const Site &Found) {
    switch (Models.isDerivative(Found) ? SiteKind::Derivative : Found.Kind) {
    case SiteKind::Backward:
      Backwards.push_back(&Found);
      return convert(Found, Action::ConvertBackward, "backward call");
    case SiteKind::Step:
      Steps.push_back(&Found);
      return convert(Found, Action::ConvertStep, "optimizer step");
    case SiteKind::Clip:
      Clips.push_back(&Found);
      return;
    case SiteKind::Blocker:
      return withhold(Found, Found.Reason);
    case SiteKind::ManualUpdate:
      return withhold(Found,
                      "weights are updated by hand here, so a step that "
                      "overflows could not be skipped; use an optimizer");
    case SiteKind::Derivative:
      return add(Action::Decline, Found,
                 "it is wanted for its own sake, with no step to skip if it "
                 "overflows");
    case SiteKind::Caution:
      return add(Action::Caution, Found, Found.Reason);
    case SiteKind::Call:
      return planUnseenCall(Found);
    default:
      return;
    }
  }

  void planUnseenCall(const Site &Call) {
    if (!Calls.isUnseen(Call))
      return;
    if (Call.PassesOptimizer || Models.readsModelOutput(Call))
      withhold(Call,
               "the body of '" + Call.Name +
                   "' is not in sight, and may call backward or step; add "
                   "its file to the run or to the compilation database");
    else if (Call.PassesModel)
      add(Action::Decline, Call, "its body is not in sight");
  }

  /// Why this call cannot be rewritten in every instantiation, or empty.
  std::string obstacleTo(const Site &Call) const {
    if (const auto Veto = Vetoed.find({Topic::Scaling, Call.Where});
        Veto != Vetoed.end())
      return Veto->second;
    if (!Call.Obstacle.empty())
      return Call.Obstacle;
    const bool MeansOtherThings =
        any_of(Calls.sitesAt(Call.Where), [&](const Site *Twin) {
          return Twin->Kind == SiteKind::Call ||
                 Twin->Kind == SiteKind::OtherCall;
        });
    return MeansOtherThings ? "another instantiation of this template calls "
                              "something else here"
                            : "";
  }

  void convert(const Site &Call, Action What, const std::string &Noun) {
    if (Call.IsConverted)
      return;
    if (const std::string Obstacle = obstacleTo(Call); !Obstacle.empty())
      withhold(Call, "this " + Noun + " cannot be converted: " + Obstacle);
    else
      add(What, Call);
  }

  void requirePairs() {
    const bool IsExplained = any_of(Decisions, [](const Decision &Made) {
      return Made.What == Action::Withhold;
    });
    if (Steps.empty() && !all_of(Backwards, isConverted) && !IsExplained)
      withhold(*Backwards.front(),
               "no optimizer step is in sight for this backward call, so a "
               "step that overflows could not be skipped");
    if (Backwards.empty() && !all_of(Steps, isConverted) && !IsExplained)
      withhold(*Steps.front(), "no backward call that can be scaled is in "
                               "sight for this optimizer step");
    // LibTorch's own clip is right on true-scale gradients, only slower.
    for (const Site *Clip : Clips)
      if (!Steps.empty() && !Clip->IsConverted && obstacleTo(*Clip).empty())
        add(Action::ConvertClip, *Clip);
  }

  void planAttachments() {
    const ValueSet Optimized = Models.Flows.upstreamOf(SiteKind::Optimizer);
    std::set<std::pair<const Function *, std::string>> Attached;
    for (const Site *Found : Calls.sites())
      if (Found->Kind == SiteKind::Attach)
        Attached.emplace(&Calls.ownerOf(*Found), Found->Name);
    for (const Site *Found : Calls.sites())
      if (Found->Kind == SiteKind::Parameters && Optimized.contains(*Found) &&
          obstacleTo(*Found).empty() &&
          Attached.emplace(&Calls.ownerOf(*Found), Found->Name).second)
        add(Action::AttachModel, *Found);
  }

  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const Vetoes &Vetoed;
  std::vector<const Site *> Backwards, Clips, Steps;
  std::vector<Decision> Decisions;
};

} // namespace

std::vector<Decision> planScaling(const ModelAnalysis &Models,
                                  const Vetoes &Vetoed) {
  return ScalingPlanner(Models, Vetoed).run();
}

} // namespace mezzo
