#include "rewrites/plan/Planners.h"

#include "rewrites/plan/Fp32Needs.h"

using namespace llvm;

namespace mezzo {
namespace {

class WeightPlanner {
public:
  WeightPlanner(const PlanContext &Context, const RegionPlan &Regions)
      : Context(Context), Models(Context.Models), Calls(Context.Calls),
        Regions(Regions), Weights(Context.Weights),
        InOptimizers(Calls.closureOf(FunctionRole::OptimizerStep)) {}

  std::vector<Decision> run() {
    if (!Calls.has<site::Backward>() && !Weights.HasMasters)
      return {};
    findCodeAfterSetup();
    if (Weights.CastsModelItself && Weights.HasMasters)
      replaceOwnCasts();
    if (Weights.HasMasters) {
      keepUnwrappedLayers();
      markWeights();
    }
    for (const Site *Found : Calls.sites()) {
      const Function *Owner = &Calls.ownerOf(*Found);
      if (InOptimizers.contains(Owner))
        continue;
      // A constructor may load into a part that is 16-bit already.
      if (AfterSetup.contains(Owner) || Weights.HasMasters)
        planCheckpoint(*Found);
    }
    return std::move(Decisions);
  }

private:
  /// While a model is built its weights are whole and fp32.
  void findCodeAfterSetup() {
    std::vector<const Function *> Queue(Calls.roots());
    while (!Queue.empty()) {
      const Function *Next = Queue.back();
      Queue.pop_back();
      if (Next->Role != FunctionRole::ModuleSetup &&
          Next->Role != FunctionRole::AutogradFunction &&
          AfterSetup.insert(Next).second)
        for (const Site &Found : Next->Sites)
          append_range(Queue, Calls.targetsOf(Found));
    }
  }

  /// An edit that 16-bit weights cannot do without.
  void require(Decision Edit, std::string Obstacle, StringRef Noun) {
    if (Obstacle.empty() && !Context.Wanted.isEnabled(Edit.Check))
      Obstacle = "its check is off";
    if (Obstacle.empty())
      Decisions.push_back(std::move(Edit));
    else if (Weights.HasMasters)
      Decisions.push_back({Edit.Check, Action::ProgramStaysFp32, Edit.Subject,
                           "16-bit weights need this " + Noun.str() +
                               " converted, but " + Obstacle});
  }

  void redirect(CheckId Check, Action What, const Site &Call, StringRef Noun) {
    require({Check, What, &Call},
            obstacleToRedirecting(Call, Check, Calls, Context.Vetoed), Noun);
  }

  void replaceOwnCasts() {
    const ValueSet FeedsTraining =
        Models.Flows.upstreamOf([&](const Site &Found) {
          return Found.is<site::Backward>() || Models.isEntry(Found);
        });
    const bool ChoosesAtRunTime = any_of(Calls.sites(), [](const Site *Found) {
      const auto *Cast = Found->getIf<site::ModelCast>();
      return Cast && Cast->Dtype.empty();
    });
    const ValueSet Was16Bit = Models.Flows.downstreamOf([&](const Site &Found) {
      return Models.isEntry(Found) || Models.readsParameter(Found) ||
             (Found.is<site::TypeChoice>() && FeedsTraining.contains(Found));
    });
    const ValueSet Upcast = Models.Flows.downstreamOf(
        IsSite<site::Upcast>, FlowKind::Reshaped, isLayerOrProduct);
    for (const Site *Found : Calls.sites()) {
      if (Found->is<site::TypeTest>())
        Decisions.push_back({CheckId::ScaleBackward, Action::Caution, Found,
                             "this tests for a 16-bit type, but a converted "
                             "model's inputs and results are fp32"});
      if (Found->is<site::ModelCast>() && !Found->isConverted() &&
          !Models.isFinalCast(*Found))
        redirect(CheckId::ScaleBackward, Action::ConvertModelCast, *Found,
                 "cast");
      if (Found->is<site::TypeChoice>() && FeedsTraining.contains(*Found) &&
          (ChoosesAtRunTime || !Found->get<site::TypeChoice>().Dtype.empty()))
        require({CheckId::ScaleBackward, Action::DropTypeChoice, Found},
                Context.obstacleTo(*Found, CheckId::ScaleBackward), "type");
      if (Found->has(&site::RawAccess::Reads16Bit) ||
          (Found->has(&site::RawAccess::IsUntyped) &&
           Was16Bit.contains(*Found) && !Upcast.contains(*Found)))
        Decisions.push_back({CheckId::ScaleBackward, Action::ProgramStaysFp32,
                             Found,
                             "this uses the memory of a tensor that is 16-bit "
                             "now, and would be fp32 once converted"});
    }
  }

  void keepUnwrappedLayers() {
    SiteSet Exposed;
    for (const Decision &Made : Regions.Decisions)
      if (Made.What == Action::CallStaysFp32 && Models.isEntry(*Made.Subject))
        Exposed.insert(Made.Subject);
    for (const Site *Found : Calls.sites()) {
      const bool HasWeights =
          isLayerOrProduct(*Found) && !Found->is<site::Product>();
      if (Exposed.contains(Found) ||
          (HasWeights && Regions.OutsideRegions.contains(Found) &&
           AfterSetup.contains(&Calls.ownerOf(*Found))))
        require({CheckId::ScaleBackward, Action::KeepLayer, Found},
                Context.obstacleTo(*Found, CheckId::ScaleBackward), "call");
    }
  }

  void planCheckpoint(const Site &Found) {
    if (Found.is<site::Checkpoint>() &&
        (Found.has(&site::Checkpoint::StoresModelOrOptimizer) ||
         Models.readsParameter(Found)))
      redirect(CheckId::Checkpoint, Action::ConvertCheckpoint, Found,
               "checkpoint");
    if (Found.is<site::ArchiveFile>() &&
        (Found.has(&site::ArchiveFile::MayHoldModel) ||
         Models.readsParameter(Found)) &&
        obstacleToRedirecting(Found, CheckId::Checkpoint, Calls, Context.Vetoed)
            .empty())
      Decisions.push_back({CheckId::Checkpoint, Action::SaveOnOneRank, &Found});
  }

  /// Marks the uses of parameters that must see their masters.
  void markWeights() {
    const ValueSet FeedsNeed = Models.Flows.upstreamOf(
        [&](const Site &Found) {
          return Regions.Reached.contains(&Found) &&
                 Found.is<site::TypeSensitive>();
        },
        FlowKind::Computed, isLayerOrProduct);
    SiteSet Opened;
    for (const Decision &Made : Regions.Decisions)
      if (Made.What == Action::OpenRegion)
        Opened.insert(Made.Subject);
    // A parameter that a region returns is upcast with the other results.
    const ValueSet Parameters = Models.Flows.downstreamOf(
        IsSite<site::Parameters, site::Weights>, FlowKind::Alias,
        [&](const Site &Found) {
          return isLayerOrProduct(Found) ||
                 ((Opened.contains(&Found) || Found.is<site::Region>()) &&
                  !Found.hidesTensors());
        });
    for (const Site *Found : Calls.sites()) {
      const Function *Owner = &Calls.ownerOf(*Found);
      if (Found->has(&site::Operand::CanBeMarked) &&
          Parameters.contains(*Found) && AfterSetup.contains(Owner) &&
          !InOptimizers.contains(Owner) &&
          (Found->has(&site::Operand::IsReadRaw) ||
           Regions.OutsideRegions.contains(Found) ||
           FeedsNeed.contains(*Found)))
        mark(*Found);
    }
  }

  void mark(const Site &Use) {
    if (const std::string Obstacle =
            Context.obstacleTo(Use, CheckId::ScaleBackward);
        Obstacle.empty())
      Decisions.push_back({CheckId::ScaleBackward, Action::MarkWeight, &Use});
    else
      Decisions.push_back(
          {CheckId::ScaleBackward, Action::Caution, &Use,
           "this sees a 16-bit weight, not its fp32 master: " + Obstacle});
  }

  const PlanContext &Context;
  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const RegionPlan &Regions;
  const WeightLayout &Weights;
  const FunctionSet InOptimizers;
  FunctionSet AfterSetup;
  std::vector<Decision> Decisions;
};

} // namespace

WeightLayout chooseLayout(const ModelAnalysis &Models, const Policy &Wanted) {
  const CallGraph &Calls = Models.Calls;
  const bool Names16BitType =
      any_of(Calls.functions(), std::mem_fn(&Function::Names16BitType));
  WeightLayout Chosen;
  bool WantsCasts = Wanted.Preferred == Style::Casts, IsLowered = false;
  for (const Site *Found : Calls.sites()) {
    const auto *Cast = Found->getIf<site::ModelCast>();
    if (!Cast || Models.isFinalCast(*Found))
      continue;
    IsLowered |= Cast->IsConverted;
    // With no type, it is the call that the casts style writes.
    if (!Cast->IsGivenDtype)
      WantsCasts = true;
    else
      Chosen.CastsModelItself |= !Cast->Dtype.empty() || Names16BitType;
  }
  const bool Scales = Wanted.isEnabled(CheckId::ScaleBackward);
  Chosen.UsesCasts =
      (WantsCasts && Wanted.isEnabled(CheckId::CastInput) &&
       (Scales || IsLowered || Chosen.CastsModelItself)) ||
      (Chosen.CastsModelItself && !Wanted.isEnabled(CheckId::AutocastForward));
  Chosen.HasMasters =
      IsLowered || (Scales && (Chosen.CastsModelItself || Chosen.UsesCasts));
  return Chosen;
}

std::vector<Decision> planWeights(const PlanContext &Context,
                                  const RegionPlan &Regions) {
  return WeightPlanner(Context, Regions).run();
}

} // namespace mezzo
