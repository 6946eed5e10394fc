#include "rewrites/plan/Planners.h"

#include "llvm/ADT/MapVector.h"

using namespace llvm;

namespace mezzo {
namespace {

using Sites = std::vector<const Site *>;

constexpr const char *ChooseByRank =
    "choose each rank's part by mezzo::rank() and mezzo::world_size()";

bool trainsWeights(const Site &Found) {
  return Found.is<site::Backward>() && !Found.has(&site::Backward::IsForInput);
}

bool isSharded(const Site &Loader) {
  return Loader.get<site::Loader>().IsSharded;
}

/// Where one loader's batches are read.
struct LoaderUses {
  Sites All, Training, Evaluation;
  /// The passes over it that may be left early.
  Sites Leavable;
};

/// Finds the loaders that feed training by the loops that read their batches.
/// Flows cannot tell, since batches for training and for evaluation pass
/// through the same model.
class LoaderPlanner {
public:
  explicit LoaderPlanner(const PlanContext &Context)
      : Context(Context), Calls(Context.Calls) {}

  std::vector<Decision> run() {
    if (none_of(Calls.sites(), [&](const Site *Found) {
          return Found->is<site::Step>() ||
                 Context.Models.updatesByHand(*Found);
        }))
      return {};
    for (const Site *Found : Calls.sites())
      if (Found->is<site::Loader>() &&
          (Loaders.empty() || Loaders.back().first->Where != Found->Where))
        Loaders[Found] = usesOf(*Found);
    for (const auto &[Loader, Uses] : Loaders)
      if (!Uses.Training.empty() && !isSharded(*Loader))
        decide(*Loader, Uses);
    watchPasses();
    append_range(Decisions, planFigures(Context, sharedData()));
    // The runtime says so too, and only if there are several ranks.
    if (!Context.Wanted.ImpliesDataParallel)
      reportRepeatedTraining();
    return std::move(Decisions);
  }

private:
  Sites instantiationsOf(const Site &Found) const {
    Sites Instances;
    copy_if(Calls.sitesAt(Found.Where), std::back_inserter(Instances),
            [&](const Site *Instance) { return Instance->hasKindOf(Found); });
    return Instances;
  }

  /// The site itself if it is in a loop, or else the calls in loops that lead
  /// to it.
  Sites nearestInLoops(const Site &Start) const {
    Sites Queue{&Start}, InLoops;
    FunctionSet Left;
    for (size_t I = 0; I < Queue.size(); ++I) {
      const Function &Owner = Calls.ownerOf(*Queue[I]);
      if (Queue[I]->LoopEnd != 0)
        InLoops.push_back(Queue[I]);
      else if (Left.insert(&Owner).second)
        append_range(Queue, Calls.callsOf(Owner));
    }
    return InLoops;
  }

  static Span loopAround(const Site &Found) {
    return {Found.Where.File, Found.LoopBegin, Found.LoopEnd};
  }

  /// What runs in the innermost loop around a site, be that in a caller.
  Sites sitesLoopingWith(const Site &Start) const {
    Sites InLoops;
    std::vector<const Function *> Called;
    for (const Site *Inside : nearestInLoops(Start)) {
      const Span Loop = loopAround(*Inside);
      for (const Site &Found : Calls.ownerOf(*Inside).Sites)
        if (Loop.contains(Found.Where)) {
          InLoops.push_back(&Found);
          append_range(Called, Calls.targetsOf(Found));
        }
    }
    for (const Function *Callee : Calls.closureOf(std::move(Called)))
      append_range(InLoops, make_pointer_range(Callee->Sites));
    return InLoops;
  }

  LoaderUses usesOf(const Site &Loader) {
    const Sites Instances = instantiationsOf(Loader);
    // Loaders that travel in one struct or tuple are told apart by type.
    const auto MayBeOverIt = [&](const Site *Pass) {
      const std::string &Type = Pass->get<site::LoaderBegin>().LoaderType;
      return Type.empty() || any_of(Instances, [&](const Site *Each) {
               return Each->get<site::Loader>().LoaderType == Type;
             });
    };
    const ValueSet Reached = Context.Models.Flows.downstreamOf(
        [&](const Site &Found) { return &Found == &Loader; },
        FlowKind::Computed,
        [&](const Site &Found) {
          return Found.is<site::BatchRead>() ||
                 (Found.is<site::LoaderBegin>() &&
                  none_of(instantiationsOf(Found), MayBeOverIt));
        });
    LoaderUses Uses;
    copy_if(Calls.sites(), std::back_inserter(Uses.Leavable),
            [&](const Site *Found) {
              return Found->is<site::LeavablePass>() &&
                     Reached.contains(*Found);
            });
    for (const Site *Read : Calls.sites()) {
      if (!Read->is<site::BatchRead>() || !Reached.contains(*Read))
        continue;
      Uses.All.push_back(Read);
      bool Trains = false, RunsModel = false;
      for (const Site *Found : sitesLoopingWith(*Read)) {
        RunsModel |= isLayerOrProduct(*Found);
        if (trainsWeights(*Found)) {
          Trains = true;
          FedByLoader.insert(Found);
        }
      }
      if (Trains || RunsModel)
        (Trains ? Uses.Training : Uses.Evaluation).push_back(Read);
    }
    return Uses;
  }

  /// Whether its text makes a loader for each of several callers.
  bool isMadeForSeveral(const Site &Loader) const {
    Sites Makers = instantiationsOf(Loader);
    FunctionSet Left;
    while (Makers.size() == 1 && Left.insert(&Calls.ownerOf(*Makers[0])).second)
      Makers = Calls.callsOf(Calls.ownerOf(*Makers[0])).vec();
    return Makers.size() > 1;
  }

  /// Another loader that reaches one of this one's training loops, or null.
  /// Such a loop often trains or evaluates by a flag.
  const Site *otherLoaderOf(const Site &Loader, const LoaderUses &Own) const {
    const Site *OtherLoader = nullptr;
    for (const auto &[Other, Uses] : Loaders)
      if (Other != &Loader && (!OtherLoader || isSharded(*Other)) &&
          std::find_first_of(Uses.Training.begin(), Uses.Training.end(),
                             Own.Training.begin(),
                             Own.Training.end()) != Uses.Training.end())
        OtherLoader = Other;
    return OtherLoader;
  }

  void caution(const Site &At, std::string Text, std::vector<Note> Notes = {}) {
    Decisions.push_back({CheckId::DataParallel, Action::Caution, &At,
                         std::move(Text), std::move(Notes)});
  }

  void decide(const Site &Loader, const LoaderUses &Uses) {
    const std::string Whole = "every rank would train on all of this data: ";
    for (const Site *Each : instantiationsOf(Loader))
      if (const auto &Made = Each->get<site::Loader>();
          !Made.ReasonAgainstSharding.empty() || Made.IsSharded)
        return caution(Loader, Whole +
                                   (Made.IsSharded
                                        ? "this template also makes a loader "
                                          "with a distributed sampler"
                                        : Made.ReasonAgainstSharding) +
                                   "; " + ChooseByRank);
    if (const Site *OtherLoader = otherLoaderOf(Loader, Uses)) {
      // If the other one is sharded already, the programmer has made the
      // choice.
      if (!isSharded(*OtherLoader))
        caution(Loader,
                Whole + "another loader reaches the same loop, and one of them "
                        "may only evaluate; call 'mezzo::make_data_loader' for "
                        "those that train",
                {{OtherLoader->Where, "the other loader is made here"}});
      return;
    }
    if (!Uses.Evaluation.empty() && isMadeForSeveral(Loader))
      return caution(Loader,
                     Whole + "loaders for evaluation are made here too; make "
                             "the one that trains apart, with "
                             "'mezzo::make_data_loader'",
                     {{Uses.Evaluation.front()->Where, "this loop evaluates"}});
    if (const std::string Obstacle = obstacleToRespelling(
            Loader, CheckId::DataParallel, Calls, Context.Vetoed);
        !Obstacle.empty())
      return caution(Loader, Whole + Obstacle);
    shard(Loader, Uses);
  }

  void shard(const Site &Loader, const LoaderUses &Uses) {
    Decision Sharded{CheckId::DataParallel, Action::ShardLoader, &Loader};
    const bool IsFirst = none_of(Decisions, [](const Decision &Made) {
      return Made.What == Action::ShardLoader;
    });
    for (const auto &[Other, Its] : Loaders)
      if (IsFirst && Its.Training.empty() && !isSharded(*Other))
        Sharded.Notes.push_back(
            {Other->Where, "this loader feeds no training, so it stays whole, "
                           "and every rank's metrics cover all of its data"});
    Decisions.push_back(std::move(Sharded));
    for (const Site *Read : Uses.Evaluation)
      caution(*Read, "this loop evaluates on a loader that also trains, so "
                     "each rank sees only its share of any result that this "
                     "check does not combine");
  }

  bool isSharedOut(const Site &Loader) const {
    if (isSharded(Loader))
      return !Loader.get<site::Loader>().HasDistributedSampler;
    return any_of(Decisions, [&](const Decision &Made) {
      return Made.What == Action::ShardLoader && Made.Subject == &Loader;
    });
  }

  void watchPasses() {
    std::set<Span> Seen;
    for (const auto &[Loader, Uses] : Loaders)
      for (const Site *Pass : Uses.Leavable) {
        if (!isSharedOut(*Loader) || !Seen.insert(Pass->Where).second)
          continue;
        const std::string Obstacle = obstacleToRespelling(
            *Pass, CheckId::DataParallel, Calls, Context.Vetoed);
        if (Obstacle.empty())
          Decisions.push_back({CheckId::DataParallel, Action::WatchPass, Pass});
        else
          caution(*Pass, "if this pass is left early, the ranks' random "
                         "numbers stay apart: " +
                             Obstacle + "; use 'mezzo::batches_of'");
      }
  }

  SharedData sharedData() const {
    SharedData Shared;
    std::set<Span> OtherReads;
    for (const auto &[Loader, Uses] : Loaders) {
      const bool IsShared = isSharedOut(*Loader);
      append_range(IsShared ? Shared.Loaders : Shared.WholeLoaders,
                   instantiationsOf(*Loader));
      for (const Site *Read : Uses.All)
        (IsShared ? Shared.Reads : OtherReads).insert(Read->Where);
    }
    for (const Span &Read : OtherReads)
      Shared.Reads.erase(Read);
    for (const LoaderUses &Uses : make_second_range(Loaders))
      for (const Site *Read : Uses.All)
        if (Shared.Reads.count(Read->Where))
          for (const Site *Inside : nearestInLoops(*Read))
            Shared.Loops[&Calls.ownerOf(*Inside)].insert(loopAround(*Inside));
    return Shared;
  }

  void reportRepeatedTraining() {
    const bool KnowsRank = Calls.has<site::RankQuery>();
    FunctionSet Reported;
    for (const Site *Found : Calls.sites()) {
      if (!trainsWeights(*Found))
        continue;
      const bool IsPlain = !Found->isConverted() &&
                           !Context.Wanted.isEnabled(CheckId::ScaleBackward);
      const bool Repeats = !KnowsRank && !FedByLoader.contains(Found);
      if ((!IsPlain && !Repeats) ||
          !Reported.insert(&Calls.ownerOf(*Found)).second)
        continue;
      caution(*Found,
              IsPlain ? "ranks combine their gradients only in mezzo's calls; "
                        "turn on mezzo-scale-backward"
                      : std::string("this trains on batches from no data "
                                    "loader, so every rank may see the same "
                                    "ones; ") +
                            ChooseByRank);
    }
  }

  const PlanContext &Context;
  const CallGraph &Calls;
  /// One site for each text.
  MapVector<const Site *, LoaderUses> Loaders;
  DenseSet<const Site *> FedByLoader;
  std::vector<Decision> Decisions;
};

} // namespace

std::vector<Decision> planLoaders(const PlanContext &Context) {
  return LoaderPlanner(Context).run();
}

} // namespace mezzo
