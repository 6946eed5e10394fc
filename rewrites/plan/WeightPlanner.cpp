#include "rewrites/plan/WeightPlanner.h"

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
    const bool Trains = any_of(Calls.sites(), [](const Site *Found) {
      return Found->Kind == SiteKind::Backward;
    });
    if (!Trains && !Weights.HasMasters)
      return {};
    findCodeAfterSetup();
    FeedsNeed = Models.Flows.upstreamOf(
        [&](const Site &Found) {
          return Regions.Reached.contains(&Found) && isTypeSensitive(Found);
        },
        Passage::Computed, isLayerOrProduct);
    if (Weights.HalvesWeights && Weights.HasMasters)
      replaceOwnCasts();
    if (Weights.HasMasters)
      widenBareLayers();
    for (const Site *Found : Calls.sites())
      if (AfterSetup.contains(&Calls.ownerOf(*Found)) &&
          !InOptimizers.contains(&Calls.ownerOf(*Found)))
        mark(*Found);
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
    if (Obstacle.empty() && !Context.Wanted.wants(Edit.About))
      Obstacle = "its check is off";
    if (Obstacle.empty())
      Decisions.push_back(std::move(Edit));
    else if (Weights.HasMasters)
      Decisions.push_back({Edit.About, Action::Withhold, Edit.Subject,
                           "16-bit weights need this " + Noun.str() +
                               " converted, but " + Obstacle});
  }

  void redirect(Topic About, Action What, const Site &Call, StringRef Noun) {
    require({About, What, &Call},
            obstacleToRedirecting(Call, About, Calls, Context.Vetoed), Noun);
  }

  void replaceOwnCasts() {
    const ValueSet FeedsTraining =
        Models.Flows.upstreamOf([&](const Site &Found) {
          return Found.Kind == SiteKind::Backward || Models.isEntry(Found);
        });
    const bool ChoosesAtRunTime = any_of(Calls.sites(), [](const Site *Found) {
      return Found->Kind == SiteKind::ModelCast && Found->Name.empty();
    });
    const ValueSet Was16Bit = Models.Flows.downstreamOf([&](const Site &Found) {
      return Models.isEntry(Found) || Models.readsParameter(Found) ||
             (Found.Kind == SiteKind::TypeChoice &&
              FeedsTraining.contains(Found));
    });
    const ValueSet Upcast = Models.Flows.downstreamOf(
        [](const Site &Found) { return Found.Kind == SiteKind::Upcast; },
        Passage::Reshaped, isLayerOrProduct);
    for (const Site *Found : Calls.sites()) {
      if (Found->Kind == SiteKind::TypeTest)
        Decisions.push_back({Topic::Scaling, Action::Caution, Found,
                             "this tests for a 16-bit type, but a converted "
                             "model's inputs and results are fp32"});
      if (Found->Kind == SiteKind::ModelCast && !Found->IsConverted &&
          !Models.isFinalCast(*Found))
        redirect(Topic::Scaling, Action::ConvertModelCast, *Found, "cast");
      if (Found->Kind == SiteKind::TypeChoice &&
          FeedsTraining.contains(*Found) &&
          (ChoosesAtRunTime || !Found->Name.empty()))
        require({Topic::Scaling, Action::DropTypeChoice, Found},
                Context.obstacleTo(*Found, Topic::Scaling), "type");
      if (Found->Kind == SiteKind::RawAccess &&
          (!Found->Name.empty() ||
           (Found->IsReadRaw && Was16Bit.contains(*Found) &&
            !Upcast.contains(*Found))))
        Decisions.push_back({Topic::Scaling, Action::Withhold, Found,
                             "this uses the memory of a tensor that is 16-bit "
                             "now, and would be fp32 once converted"});
    }
  }

  void widenBareLayers() {
    SiteSet Exposed;
    for (const Decision &Made : Regions.Decisions)
      if (Made.What == Action::Decline && Models.isEntry(*Made.Subject))
        Exposed.insert(Made.Subject);
    for (const Site *Found : Calls.sites()) {
      const bool HasWeights =
          isLayerOrProduct(*Found) && Found->Kind != SiteKind::Product;
      if (Exposed.contains(Found) ||
          (HasWeights && Regions.Bare.contains(Found) &&
           AfterSetup.contains(&Calls.ownerOf(*Found))))
        require({Topic::Scaling, Action::WidenWeights, Found},
                Context.obstacleTo(*Found, Topic::Scaling), "call");
    }
  }

  void mark(const Site &Found) {
    if (Found.Kind == SiteKind::Checkpoint &&
        (Found.PassesModel || Found.PassesOptimizer ||
         Models.readsParameter(Found)))
      redirect(Topic::Checkpoints, Action::ConvertCheckpoint, Found,
               "checkpoint");
    if (Found.Kind == SiteKind::ArchiveFile &&
        (Found.PassesModel || Models.readsParameter(Found)) &&
        obstacleToRedirecting(Found, Topic::Checkpoints, Calls, Context.Vetoed)
            .empty())
      Decisions.push_back({Topic::Checkpoints, Action::WriteOnce, &Found});
    if (Found.Kind == SiteKind::GradientUse && Models.readsParameter(Found) &&
        obstacleToRedirecting(Found, Topic::Scaling, Calls, Context.Vetoed)
            .empty())
      Decisions.push_back({Topic::Scaling, Action::MarkGradient, &Found});
    if (Found.Kind != SiteKind::Operand || !Found.PassesTensors ||
        !(Found.IsReadRaw || Regions.Bare.contains(&Found) ||
          FeedsNeed.contains(Found)) ||
        !Models.readsParameter(Found))
      return;
    if (const std::string Obstacle = Context.obstacleTo(Found, Topic::Scaling);
        Obstacle.empty())
      Decisions.push_back({Topic::Scaling, Action::MarkWeight, &Found});
    else if (Weights.HasMasters)
      Decisions.push_back(
          {Topic::Scaling, Action::Caution, &Found,
           "this sees a 16-bit weight, not its fp32 master: " + Obstacle});
  }

  const PlanContext &Context;
  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const RegionPlan &Regions;
  const Layout &Weights;
  const FunctionSet InOptimizers;
  FunctionSet AfterSetup;
  /// Inside a region, what goes on to code that needs fp32.
  ValueSet FeedsNeed;
  std::vector<Decision> Decisions;
};

} // namespace

Layout chooseLayout(const ModelAnalysis &Models, const Policy &Wanted) {
  const CallGraph &Calls = Models.Calls;
  const bool Names16BitType =
      any_of(Calls.functions(), std::mem_fn(&Function::Names16BitType));
  Layout Chosen;
  bool WantsCasts = Wanted.Preferred == Style::Casts, IsLowered = false;
  for (const Site *Found : Calls.sites()) {
    if (Found->Kind != SiteKind::ModelCast || Models.isFinalCast(*Found))
      continue;
    IsLowered |= Found->IsConverted;
    // With no type, it is the call that the casts style writes.
    if (Found->IsConverted && !Found->Syntax.HasArguments)
      WantsCasts = true;
    else
      Chosen.HalvesWeights |= !Found->Name.empty() || Names16BitType;
  }
  const bool Scales = Wanted.wants(Topic::Scaling);
  Chosen.UsesCasts = (WantsCasts && Wanted.wants(Topic::Inputs) &&
                      (Scales || IsLowered || Chosen.HalvesWeights)) ||
                     (Chosen.HalvesWeights && !Wanted.wants(Topic::Regions));
  Chosen.HasMasters =
      IsLowered || (Scales && (Chosen.HalvesWeights || Chosen.UsesCasts));
  return Chosen;
}

std::vector<Decision> planWeights(const PlanContext &Context,
                                  const RegionPlan &Regions) {
  return WeightPlanner(Context, Regions).run();
}

} // namespace mezzo
