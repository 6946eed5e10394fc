#include "rewrites/plan/Planners.h"

#include "rewrites/plan/ScaleProof.h"
#include "llvm/ADT/MapVector.h"

using namespace llvm;

namespace mezzo {
namespace {

using Sites = std::vector<const Site *>;

ScaleRole roleOf(const Site *Use) { return Use->get<site::ScaleUse>().Role; }

bool multiplies(const Site *Use) {
  return roleOf(Use) == ScaleRole::Multiplies;
}

class OwnScalePlanner {
public:
  OwnScalePlanner(const PlanContext &Context, const RegionPlan &Regions)
      : Context(Context), Models(Context.Models), Calls(Context.Calls),
        Regions(Regions),
        IsDifferentiated(Models.Flows.upstreamOf(
            IsSite<site::Backward>, FlowKind::Reshaped, isLayerOrProduct)),
        ParameterGradients(Models.Flows.downstreamOf(
            [&](const Site &Found) {
              return Found.is<site::GradientUse>() && Models.viewsWeight(Found);
            },
            FlowKind::Widened, isLayerOrProduct)),
        InAutograd(Calls.closureOf(FunctionRole::AutogradFunction)),
        Kernel(findOwnKernel()) {}

  /// `Uses` are those of one variable.
  void plan(const Sites &Uses, bool HasOwn16Bits) {
    const auto IsInAutograd = [&](ScaleRole Role) {
      return any_of(Uses, [&](const Site *Use) {
        return roleOf(Use) == Role && InAutograd.contains(&Calls.ownerOf(*Use));
      });
    };
    Sites Scalings, Unscalings;
    copy_if(Uses, std::back_inserter(Scalings),
            [&](const Site *Use) { return scalesLoss(Use); });
    copy_if(Uses, std::back_inserter(Unscalings),
            [&](const Site *Use) { return unscales(Use); });
    const bool IsLossScale = !Scalings.empty() && !Unscalings.empty();
    if (Kernel && (IsLossScale || (IsInAutograd(ScaleRole::Multiplies) &&
                                   IsInAutograd(ScaleRole::Divides)))) {
      Decisions.push_back(
          keepOwnPrecision(**find_if(Uses, multiplies),
                           "this loss scale serves its own 16-bit kernels"));
      Decisions.back().Notes = {{Kernel->Where, "this uses 16-bit memory"}};
    } else if (!Scalings.empty() && !all_of(Uses, multiplies) &&
               (HasOwn16Bits || any_of(Uses, [](const Site *Use) {
                  return Use->has(&site::ScaleUse::IsForAmpOp);
                }))) {
      std::optional<Note> Doubt = obstacleToDropping(Uses);
      if (!Doubt)
        Doubt = findDependenceOnScale(Models, Scalings, Unscalings);
      if (Doubt)
        Decisions.push_back({CheckId::ScaleBackward,
                             Action::Caution,
                             Scalings.front(),
                             "the program's own loss scale stays, and under "
                             "fp16 adds to mezzo's",
                             {*Doubt}});
      else
        for (const Site *Use : Uses)
          Decisions.push_back({CheckId::ScaleBackward, Action::DropScale, Use});
    }
  }

  std::vector<Decision> Decisions;

private:
  /// The product is all that backward is given, so every gradient has the
  /// factor.
  bool scalesLoss(const Site *Use) const {
    return multiplies(Use) && IsDifferentiated.contains(*Use) &&
           !Models.readsGradient(*Use) && !Regions.Reached.contains(Use);
  }

  bool unscales(const Site *Use) const {
    return roleOf(Use) == ScaleRole::Divides &&
           ParameterGradients.contains(*Use);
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

  /// Such a gradient needs a scale even in a run where mezzo has none.
  const Site *findOwnHalfGradient() const {
    // Then the conversion removes those casts.
    if (Context.Weights.CastsModelItself)
      return nullptr;
    const ValueSet FeedsBackward =
        Models.Flows.upstreamOf(IsSite<site::Backward>);
    for (const Site *Found : Calls.sites())
      if (const auto *Choice = Found->getIf<site::TypeChoice>();
          Choice && Choice->Dtype != "BFloat16" &&
          FeedsBackward.contains(*Found))
        return Found;
    return nullptr;
  }

  std::optional<Note> obstacleToDropping(const Sites &Uses) const {
    if (const Site *Cast = findOwnHalfGradient())
      return Note{Cast->Where, "a gradient may be fp16 here"};
    for (const Site *Use : Uses) {
      std::string Obstacle =
          scalesLoss(Use) || unscales(Use)
              ? Context.obstacleToRespelling(*Use, CheckId::ScaleBackward)
              : "other code depends on it here";
      if (!Obstacle.empty())
        return Note{Use->Where, std::move(Obstacle)};
    }
    return std::nullopt;
  }

  const PlanContext &Context;
  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const RegionPlan &Regions;
  const ValueSet IsDifferentiated, ParameterGradients;
  const FunctionSet InAutograd;
  const Site *const Kernel;
};

} // namespace

std::vector<Decision> planOwnScales(const PlanContext &Context,
                                    const RegionPlan &Regions) {
  MapVector<StringRef, Sites> Scales;
  for (const Site *Found : Context.Calls.sites())
    if (const auto *Use = Found->getIf<site::ScaleUse>())
      Scales[Use->Variable].push_back(Found);
  Scales.remove_if(
      [](const auto &Scale) { return none_of(Scale.second, multiplies); });
  if (Scales.empty())
    return {};
  const bool HasOwn16Bits =
      hasOwnAutocast(Context.Calls) || Context.Weights.CastsModelItself;
  OwnScalePlanner Planner(Context, Regions);
  for (const Sites &Uses : make_second_range(Scales))
    Planner.plan(Uses, HasOwn16Bits);
  return std::move(Planner.Decisions);
}

} // namespace mezzo
