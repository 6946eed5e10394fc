#include "rewrites/plan/Planners.h"

#include "llvm/ADT/MapVector.h"

using namespace llvm;

namespace mezzo {
namespace {

using Sites = std::vector<const Site *>;

ScaleRole roleOf(const Site *Use) { return Use->get<site::ScaleUse>().Role; }

class OwnPrecisionPlanner {
public:
  OwnPrecisionPlanner(const PlanContext &Context, const RegionPlan &Regions)
      : Context(Context), Models(Context.Models), Calls(Context.Calls),
        Regions(Regions) {}

  std::vector<Decision> run() {
    Sites Switches;
    for (const Site *Found : Calls.sites()) {
      if (const auto *Use = Found->getIf<site::ScaleUse>())
        Scales[Use->Variable].push_back(Found);
      else if (Found->is<site::AutocastSwitch>())
        Switches.push_back(Found);
      else if (Found->is<site::Capture>())
        prepareCapture(*Found);
    }
    // A program that only asks about autocast has none of its own.
    const bool HasAutocast = any_of(Switches, [](const Site *Switch) {
      return !StringRef(Switch->get<site::AutocastSwitch>().MezzoFunction)
                  .starts_with("is");
    });
    if (HasAutocast)
      convertSwitches(Switches);
    if (!Scales.empty())
      planScales(HasAutocast || Context.Weights.CastsModelItself);
    return std::move(Decisions);
  }

private:
  void keepOwn(const Site &Cause, std::string Reason) {
    Decision Kept{CheckId::ScaleBackward, Action::ProgramStaysFp32, &Cause,
                  std::move(Reason)};
    Kept.KeepsOwnPrecision = true;
    Decisions.push_back(std::move(Kept));
  }

  std::string obstacleTo(const Site &Text, CheckId Check) const {
    return Context.Wanted.isEnabled(Check)
               ? obstacleToRespelling(Text, Check, Calls, Context.Vetoed)
               : "its check is off";
  }

  void prepareCapture(const Site &Graph) {
    if (const std::string Obstacle = obstacleTo(Graph, CheckId::ScaleBackward);
        Obstacle.empty())
      Decisions.push_back(
          {CheckId::ScaleBackward, Action::PrepareCapture, &Graph});
    else
      Decisions.push_back(
          {CheckId::ScaleBackward, Action::ProgramStaysFp32, &Graph,
           "this CUDA graph must be wrapped in 'mezzo::prepare_capture', but " +
               Obstacle});
  }

  void convertSwitches(const Sites &Switches) {
    Sites Stock;
    copy_if(Switches, std::back_inserter(Stock), [](const Site *Switch) {
      return !Switch->get<site::AutocastSwitch>().MezzoFunction.empty();
    });
    if (Stock.empty())
      return;
    if (Regions.Reached.empty())
      return keepOwn(*Stock.front(),
                     "no call of a model can be put in a region of mezzo's");
    if (Calls.has<site::Backward>() &&
        !Context.Wanted.isEnabled(CheckId::ScaleBackward))
      return keepOwn(*Stock.front(), "mezzo-scale-backward is off");
    for (const Site *Switch : Stock) {
      if (const std::string Obstacle =
              obstacleTo(*Switch, CheckId::AutocastForward);
          Obstacle.empty())
        Decisions.push_back(
            {CheckId::AutocastForward, Action::ConvertSwitch, Switch});
      else
        keepOwn(*Switch, "this switch cannot be converted: " + Obstacle);
    }
    // Only a cast says what type a model's result has under autocast.
    const ValueSet Cast =
        Models.Flows.downstreamOf(IsSite<site::Upcast, site::TypeChoice>,
                                  FlowKind::Reshaped, isLayerOrProduct);
    for (const Site *Found : Calls.sites())
      if (Found->has(&site::RawAccess::Reads16Bit) &&
          Models.readsModelOutput(*Found) && !Cast.contains(*Found))
        keepOwn(*Found, "this reads a model's result as 16-bit memory, and it "
                        "would be fp32 "
                        "once converted; cast it first");
  }

  /// Code that computes on 16-bit memory, which mezzo has no say in.
  const Site *findOwnKernel() const {
    const ValueSet Halved = Models.Flows.downstreamOf(
        [](const Site &Found) {
          const auto *Choice = Found.getIf<site::TypeChoice>();
          return Choice && !Choice->Dtype.empty();
        },
        FlowKind::Reshaped, isLayerOrProduct);
    for (const Site *Found : Calls.sites())
      if (Found->has(&site::RawAccess::Reads16Bit) ||
          (Found->is<site::RawAccess, site::CustomFunction>() &&
           Halved.contains(*Found)))
        return Found;
    return nullptr;
  }

  void planScales(bool HasOwn16Bits) {
    const ValueSet FeedsBackward =
        Models.Flows.upstreamOf(IsSite<site::Backward>);
    const FunctionSet InAutograd =
        Calls.closureOf(FunctionRole::AutogradFunction);
    const Site *Kernel = findOwnKernel();
    const auto ScalesUp = [&](const Site *Use) {
      return roleOf(Use) == ScaleRole::Multiplies &&
             FeedsBackward.contains(*Use) && !Models.readsGradient(*Use) &&
             !Regions.Reached.contains(Use);
    };
    const auto Unscales = [&](const Site *Use) {
      return roleOf(Use) == ScaleRole::Divides && Models.readsGradient(*Use);
    };
    for (const Sites &Uses : make_second_range(Scales)) {
      const auto IsInAutograd = [&](ScaleRole Role) {
        return any_of(Uses, [&](const Site *Use) {
          return roleOf(Use) == Role &&
                 InAutograd.contains(&Calls.ownerOf(*Use));
        });
      };
      const bool ScalesLoss = any_of(Uses, ScalesUp) && any_of(Uses, Unscales);
      if (Kernel && (ScalesLoss || (IsInAutograd(ScaleRole::Multiplies) &&
                                    IsInAutograd(ScaleRole::Divides)))) {
        keepOwn(**find_if(Uses,
                          [](const Site *Use) {
                            return roleOf(Use) == ScaleRole::Multiplies;
                          }),
                "this loss scale serves its own 16-bit kernels");
        Decisions.back().Notes = {{Kernel->Where, "this uses 16-bit memory"}};
      } else if (ScalesLoss &&
                 (HasOwn16Bits || any_of(Uses, [](const Site *Use) {
                    return Use->has(&site::ScaleUse::IsForAmpOp);
                  }))) {
        dropScale(Uses, [&](const Site *Use) {
          return ScalesUp(Use) || Unscales(Use);
        });
      }
    }
  }

  /// The factors cancel, so all of them can go unless other code reckons with
  /// them.
  void dropScale(const Sites &Uses, function_ref<bool(const Site *)> Cancels) {
    for (const Site *Use : Uses) {
      const std::string Obstacle =
          Cancels(Use) ? obstacleTo(*Use, CheckId::ScaleBackward)
                       : "other code depends on it here";
      if (!Obstacle.empty()) {
        Decisions.push_back({CheckId::ScaleBackward, Action::Caution, Use,
                             "the program's own loss scale stays, and under "
                             "fp16 adds to mezzo's: " +
                                 Obstacle});
        return;
      }
    }
    for (const Site *Use : Uses)
      Decisions.push_back({CheckId::ScaleBackward, Action::DropScale, Use});
  }

  const PlanContext &Context;
  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const RegionPlan &Regions;
  /// The uses of each variable that may be a loss scale.
  MapVector<StringRef, Sites> Scales;
  std::vector<Decision> Decisions;
};

} // namespace

std::vector<Decision> planOwnPrecision(const PlanContext &Context,
                                       const RegionPlan &Regions) {
  return OwnPrecisionPlanner(Context, Regions).run();
}

} // namespace mezzo
