#include "rewrites/plan/Planners.h"

#include "rewrites/plan/Obstacles.h"

#include <set>

using namespace llvm;

namespace mezzo {
namespace {

class ScalingPlanner {
public:
  explicit ScalingPlanner(const PlanContext &Context)
      : Context(Context), Models(Context.Models), Calls(Context.Calls) {}

  std::vector<Decision> run() {
    const FunctionSet InOptimizers =
        Calls.closureOf(FunctionRole::OptimizerStep);
    const FunctionSet InAutograd =
        Calls.closureOf(FunctionRole::AutogradFunction);
    for (const Site *Found : Calls.sites()) {
      const Function *Owner = &Calls.ownerOf(*Found);
      if (Found->is<site::Backward>() && InAutograd.contains(Owner))
        keepProgramInFp32(*Found,
                          "a backward pass starts inside an autograd function, "
                          "where its gradients could not be unscaled");
      // An optimizer's own step runs after mezzo::step has decided whether to
      // skip, so its code stays as it is.
      else if (!InOptimizers.contains(Owner) &&
               (!InAutograd.contains(Owner) ||
                !Found->is<site::AutogradGrad>()))
        planSite(*Found);
    }
    convertBackwards();
    planCautions();
    requirePairs();
    // With no backward call of mezzo's, a step has nothing to guard.
    if (!Backwards.empty() && all_of(Backwards, [&](const Site *Found) {
          return Context.leavesGradientUnscaled(*Found);
        })) {
      erase_if(Decisions, [](const Decision &Made) {
        return edits(Made.What) && Made.What != Action::ConvertDerivative;
      });
      return std::move(Decisions);
    }
    if (!all_of(concat<const Site *>(Steps, Backwards), [&](const Site *Found) {
          return Found->isConverted() || Unscaled.contains(Found);
        }))
      planAttachments();
    return std::move(Decisions);
  }

private:
  void add(Action What, const Site &Found, std::string Reason = {}) {
    Decisions.push_back(
        {CheckId::ScaleBackward, What, &Found, std::move(Reason)});
  }

  void keepProgramInFp32(const Site &Found, std::string Reason) {
    add(Action::ProgramStaysFp32, Found, std::move(Reason));
  }

  void planSite(const Site &Found) {
    if (Found.is<site::Backward>()) {
      Backwards.push_back(&Found);
    } else if (Found.is<site::Step>()) {
      Steps.push_back(&Found);
      convert(Found, Action::ConvertStep, "optimizer step");
    } else if (Found.is<site::Clip>()) {
      Clips.push_back(&Found);
    } else if (Found.is<site::Caution>()) {
      Cautions.push_back(&Found);
    } else if (Found.is<site::HiddenStep, site::InactiveBackward>()) {
      planHiddenCall(Found);
    } else if (Found.is<site::ValueClip>()) {
      if (Calls.has<site::Backward>() && Models.readsParameter(Found) &&
          obstacleTo(Found).empty())
        add(Action::ConvertValueClip, Found);
    } else if (Models.updatesByHand(Found)) {
      UpdatesByHand = true;
    } else if (const auto *Blocker = Found.getIf<site::Blocker>()) {
      keepProgramInFp32(Found, Blocker->Reason);
    } else if (Models.isModelDerivative(Found)) {
      add(Action::CallStaysFp32, Found,
          "it is a result of the model, and 16 bits would leave little of it; "
          "write 'mezzo::grad' if it is not");
    } else if (Found.is<site::AutogradGrad>()) {
      convert(Found, Action::ConvertDerivative, "derivative");
    } else if (Calls.isUnseen(Found)) {
      planUnseenCall(Found);
    }
  }

  void planHiddenCall(const Site &Call) {
    const bool IsInactive = Call.is<site::InactiveBackward>() ||
                            Call.has(&site::HiddenStep::IsInactive);
    if (IsInactive && Context.Wanted.IsBuild)
      return;
    if (Call.is<site::HiddenStep>())
      leave(Call, "optimizer step", Call.Obstacle);
    else
      add(Action::Caution, Call,
          "this backward call is in an inactive '#if' branch, and would have "
          "no loss scale; "
          "run mezzo-tidy again with the flags that enable it");
  }

  /// The rest of the program is converted around such a call.
  void leave(const Site &Call, const std::string &Noun,
             const std::string &Obstacle) {
    const bool IsStep = Call.is<site::Step, site::HiddenStep>();
    UpdatesByHand |= IsStep;
    LeavesStep |= IsStep && !Call.has(&site::HiddenStep::IsInLibrary);
    if (Context.Weights.HasMasters)
      keepProgramInFp32(Call, "16-bit weights need this " + Noun +
                                  " converted, but " + Obstacle);
    else if (const auto *Step = Call.getIf<site::Step>();
             Step && Step->Syntax.HasArguments)
      keepProgramInFp32(
          Call,
          "this step's closure needs fp32, and the step cannot be converted: " +
              Obstacle);
    else if (!IsStep)
      add(Action::CallStaysFp32, Call, Obstacle);
    else if (!Call.has(&site::HiddenStep::IsInLibrary))
      add(Action::Caution, Call,
          "this optimizer step stays as it is, so any scaled backward call "
          "checks "
          "for overflow itself: " +
              Obstacle);
  }

  void planUnseenCall(const Site &Call) {
    const auto &Unseen = Call.get<site::Call>();
    if (Unseen.PassesOptimizer || Models.readsModelOutput(Call))
      keepProgramInFp32(
          Call, "the body of '" + Unseen.Name +
                    "' is not in sight, and may call backward or step; add "
                    "its file to the run or to the compilation database");
    else if (Unseen.PassesModel && !Models.isWrittenIn<site::Region>(Call))
      add(Action::CallStaysFp32, Call, "its body is not in sight");
  }

  std::string obstacleTo(const Site &Call) const {
    return obstacleToRedirecting(Call, CheckId::ScaleBackward, Calls,
                                 Context.Vetoed);
  }

  void convert(const Site &Call, Action What, const std::string &Noun) {
    if (Call.isConverted())
      return;
    if (const std::string Reason = Context.reasonToLeave(Call); !Reason.empty())
      leave(Call, Noun, Reason);
    else if (const std::string Veto = obstacleTo(Call); !Veto.empty())
      keepProgramInFp32(Call, "this " + Noun + " cannot be converted: " + Veto);
    else
      add(What, Call);
  }

  /// With no step to skip, a backward call has to deal with overflow itself.
  void convertBackwards() {
    const DenseSet<const Site *> Unstepped =
        findNeverFollowedBy(Calls, IsSite<site::Backward>, IsSite<site::Step>);
    std::set<Span> Unguarded;
    for (const Site *Found : Backwards)
      if (UpdatesByHand || Steps.empty() ||
          Found->has(&site::Backward::IsForInput) || Unstepped.contains(Found))
        Unguarded.insert(Found->Where);
    const std::set<Span> Plain =
        Unguarded.empty() ? std::set<Span>() : findPlainBackwards(Models);
    for (const Site *Found : Backwards) {
      if (!Unguarded.count(Found->Where))
        convert(*Found, Action::ConvertBackward, "backward call");
      else if (Plain.count(Found->Where))
        Unscaled.insert(Found);
      else
        convert(*Found, Action::CheckBackward, "backward call");
    }
  }

  /// Leaves out the warnings about code that only unscaled backward calls
  /// reach.
  void planCautions() {
    if (Cautions.empty())
      return;
    const ValueSet FeedsUnscaled = Models.Flows.upstreamOf(
        [&](const Site &Found) { return Unscaled.contains(&Found); });
    const ValueSet FeedsScaled =
        Models.Flows.upstreamOf([&](const Site &Found) {
          return Found.is<site::AutogradGrad>() ||
                 (Found.is<site::Backward>() && !Unscaled.contains(&Found));
        });
    for (const Site *Caution : Cautions) {
      const auto Feeds = [&](const ValueSet &Feeding) {
        return any_of(Calls.sitesFrom(Caution->Where), [&](const Site *Part) {
          return Feeding.contains(*Part);
        });
      };
      if (Feeds(FeedsScaled) || !Feeds(FeedsUnscaled))
        add(Action::Caution, *Caution, Caution->get<site::Caution>().Reason);
    }
  }

  void requirePairs() {
    const bool IsExplained = any_of(Decisions, [](const Decision &Made) {
      return Made.What == Action::ProgramStaysFp32;
    });
    // Code that is not in sight may hold the step, and would be left out.
    const bool NeedsStep = !Models.Whole.HasMain && !UpdatesByHand &&
                           !all_of(Backwards, [](const Site *Found) {
                             return Found->isConverted() ||
                                    Found->has(&site::Backward::IsForInput);
                           });
    if (Steps.empty() && NeedsStep && !IsExplained)
      keepProgramInFp32(
          *Backwards.front(),
          "no optimizer step is in sight for this backward call, so a "
          "step that overflows could not be skipped");
    if (Backwards.empty() && !all_of(Steps, std::mem_fn(&Site::isConverted)) &&
        !IsExplained)
      keepProgramInFp32(*Steps.front(),
                        "no backward call that can be scaled is in "
                        "sight for this optimizer step");
    // LibTorch's own clip is right on true-scale gradients, only slower.
    for (const Site *Clip : Clips)
      if (!Backwards.empty() && !LeavesStep && !Clip->isConverted() &&
          obstacleTo(*Clip).empty())
        add(takeOverStep(*Clip) ? Action::StepInClip : Action::ConvertClip,
            *Clip);
  }

  /// Returns whether the clip's call is to make the step that follows it.
  bool takeOverStep(const Site &Clip) {
    const auto &Own = Clip.get<site::Clip>();
    const auto Agrees = [&](const Site *Instance) {
      const auto *Other = Instance->getIf<site::Clip>();
      return !Other || Other->Optimizer == Own.Optimizer;
    };
    if (Own.Optimizer.empty() || !all_of(Calls.sitesAt(Clip.Where), Agrees))
      return false;
    const Action Wanted =
        Own.IsConditional ? Action::StepIfNotClipped : Action::DropStep;
    bool IsTaken = false;
    for (Decision &Made : Decisions)
      if (Made.Subject->Where == Own.NextStep &&
          (Made.What == Action::ConvertStep || Made.What == Wanted)) {
        Made.What = Wanted;
        IsTaken = true;
      }
    return IsTaken;
  }

  void planAttachments() {
    const ValueSet Optimized = Models.Flows.upstreamOf(IsSite<site::Optimizer>);
    std::set<std::pair<const Function *, std::string>> Attached;
    for (const Site *Found : Calls.sites())
      if (const auto *Attach = Found->getIf<site::Attach>())
        Attached.emplace(&Calls.ownerOf(*Found), Attach->Model);
      // mezzo::lower_weights attaches too, unless its type turns out to be
      // fp32.
      else if (const auto *Cast = Found->getIf<site::ModelCast>();
               Cast && !Cast->Dtype.empty())
        Attached.emplace(&Calls.ownerOf(*Found), Cast->Model);
    for (const Site *Found : Calls.sites())
      if (Found->is<site::Parameters>() &&
          (Optimized.contains(*Found) || (Steps.empty() && UpdatesByHand)) &&
          obstacleTo(*Found).empty() &&
          Attached
              .emplace(&Calls.ownerOf(*Found),
                       Found->get<site::Parameters>().Model)
              .second)
        add(Action::AttachModel, *Found);
  }

  const PlanContext &Context;
  const ModelAnalysis &Models;
  const CallGraph &Calls;
  std::vector<const Site *> Backwards, Cautions, Clips, Steps;
  /// The backward calls that stay as they are.
  DenseSet<const Site *> Unscaled;
  bool UpdatesByHand = false, LeavesStep = false;
  std::vector<Decision> Decisions;
};

} // namespace

std::vector<Decision> planScaling(const PlanContext &Context) {
  return ScalingPlanner(Context).run();
}

} // namespace mezzo
