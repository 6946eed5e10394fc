#include "rewrites/plan/StatePlanner.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mezzo {

static bool hasRows(Scale Value) {
  return Value == Scale::Rows || Value == Scale::Turned;
}

static bool accumulates(const Site *Update) {
  return Update->get<site::StateUpdate>().Kind < UpdateKind::Assign;
}

static std::string wayOutOf(const site::StateUpdate &Update) {
  switch (Update.Kind) {
  case UpdateKind::Add:
  case UpdateKind::Scatter:
    return "if it is a sum over examples, combine it with "
           "'mezzo::SumOverRanks' before it is read";
  case UpdateKind::Maximum:
    return "if it is a maximum over examples, call 'mezzo::max_over_ranks' "
           "before it is read";
  case UpdateKind::Minimum:
    return "if it is a minimum over examples, call 'mezzo::min_over_ranks' "
           "before it is read";
  default:
    return "collect its values in a list, and combine that with "
           "'mezzo::ListOverRanks' before it is read";
  }
}

/// `all_stats_hist` for `stats.hist`.
static std::string helperNameFor(StringRef Path) {
  std::string Name = Path.starts_with("all") ? "global_" : "all_";
  for (const char Character : Path)
    if (isAlnum(Character) || Name.back() != '_')
      Name += isAlnum(Character) ? Character : '_';
  return StringRef(Name).rtrim('_').str();
}

StatePlanner::StatePlanner(const PlanContext &Context, const SharedData &Shared,
                           const FigureScales &Scales, EditedScale Edited)
    : Context(Context), Calls(Context.Calls), Shared(Shared), Scales(Scales),
      Edited(std::move(Edited)) {
  std::vector<const Function *> InLoops;
  for (const Function *Owner : Calls.functions()) {
    for (const Site &Found : Owner->Sites)
      if (loopAround(Found.Where, *Owner))
        append_range(InLoops, Calls.targetsOf(Found));
    for (const VariableUses &Each : Owner->Figures.Variables)
      UsesByName[Each.Variable].push_back({Owner, &Each});
    for (const std::string &Variable : Owner->Figures.Combined)
      Combined.insert(Variable);
    for (const Formula &Call : Owner->Figures.Calls)
      for (const Function *Target : Calls.named(Call.Name))
        for (const auto &[Index, Given] : enumerate(Call.Operands))
          if (StringRef Name = variableIn(Given); !Name.empty())
            Arguments[parameterValue(Target->Id, Index)].push_back(Name.str());
  }
  for (const Function *Callee : Calls.closureOf(std::move(InLoops)))
    Called.insert(Callee);
}

const Span *StatePlanner::loopAround(const Span &Where,
                                     const Function &Owner) const {
  const Span *Innermost = nullptr;
  if (const auto Loops = Shared.Loops.find(&Owner); Loops != Shared.Loops.end())
    for (const Span &Loop : Loops->second)
      if (Loop.contains(Where))
        Innermost = &Loop;
  return Innermost;
}

/// A clock's time is each rank's own too, and should stay so.
bool StatePlanner::isOfBatch(const Formula &Value) const {
  const Scale Its = Scales.of(Value, Edited);
  return Its == Scale::Own
             ? Scales.isMadeFrom(Value, FormulaKind::Batch, Edited)
             : differsByRank(Its) && Its != Scale::Rank;
}

StatePlanner::Control StatePlanner::controlOf(const Span &Where,
                                              const Function &Owner) const {
  Control Found;
  std::vector<std::pair<const Span *, const Function *>> Queue{
      {&Where, &Owner}};
  FunctionSet Left;
  while (!Queue.empty()) {
    const auto [At, In] = Queue.back();
    Queue.pop_back();
    const Span *Loop = loopAround(*At, *In);
    if (!Loop && !Called.contains(In))
      continue;
    for (const Condition &Each : In->Figures.Conditions)
      if (Each.Covered.contains(*At) &&
          (!Loop || Each.Covered.Begin > Loop->Begin)) {
        Found.IsForEachExample |=
            Each.IsLoop && Scales.of(Each.Value, Edited) == Scale::Count;
        Found.DependsOnBatch |= isOfBatch(Each.Value);
      }
    if (!Loop && Left.insert(In).second)
      for (const Site *Call : Calls.callsOf(*In))
        Queue.emplace_back(&Call->Where, &Calls.ownerOf(*Call));
  }
  return Found;
}

ArrayRef<StatePlanner::Uses> StatePlanner::usesOf(StringRef Variable) const {
  const auto Known = UsesByName.find(Variable);
  if (Known == UsesByName.end())
    return {};
  return Known->second;
}

/// The variable, and those that it stands for if it is a reference parameter.
std::vector<std::string>
StatePlanner::namesOf(const std::string &Variable) const {
  std::vector<std::string> Names{Variable};
  for (size_t I = 0; I < Names.size(); ++I)
    if (any_of(usesOf(Names[I]),
               [](const Uses &Each) { return Each.Facts->IsParameter; }))
      for (const std::string &Given : Arguments.lookup(Names[I]))
        if (!is_contained(Names, Given))
          Names.push_back(Given);
  return Names;
}

bool StatePlanner::isCombinedByHand(const std::string &Variable) const {
  return any_of(namesOf(Variable), [&](const std::string &Name) {
    return Combined.contains(Name);
  });
}

bool StatePlanner::outlivesLoop(const std::string &Root) const {
  const auto Outlives = [&](const Uses &Each) {
    const Span &Declared = Each.Facts->Declared;
    if (!Each.Facts->IsParameter && Declared.File.empty())
      return true;
    // The function around the lambda tells, if it has any use for the variable.
    return !Each.Facts->IsCaptured && !Called.contains(Each.Owner) &&
           !loopAround(Declared, *Each.Owner);
  };
  return Root.empty() || any_of(namesOf(Root), [&](const std::string &Name) {
           return any_of(usesOf(Name), Outlives);
         });
}

bool StatePlanner::needsOwnValue(const FigureReader &Reader,
                                 const Function &Owner) const {
  return any_of(Calls.sitesFrom(Reader.Where), [&](const Site *Found) {
    const auto *Update = Found->getIf<site::StateUpdate>();
    return Update && Update->Statement == Reader.Where &&
           &Calls.ownerOf(*Found) == &Owner &&
           (isOfBatch(Update->Index) || isCombinedByHand(Update->Variable));
  });
}

std::vector<StatePlanner::State> StatePlanner::findState() const {
  std::vector<State> All;
  for (const Function *Owner : Calls.functions()) {
    std::map<std::tuple<const Span *, std::string, std::string>, size_t> Known;
    for (const Site &Found : Owner->Sites) {
      const auto *Update = Found.getIf<site::StateUpdate>();
      const Span *Loop = Update ? loopAround(Found.Where, *Owner) : nullptr;
      if (!Update || (!Loop && !Called.contains(Owner)) ||
          !outlivesLoop(Update->Root) || isCombinedByHand(Update->Variable))
        continue;
      const auto [Entry, IsNew] =
          Known.try_emplace({Loop, Update->Name, Update->Variable}, All.size());
      if (IsNew)
        All.push_back({Owner, Loop});
      All[Entry->second].Updates.push_back(&Found);
    }
  }
  return All;
}

bool StatePlanner::differs(const Site &Update, Handling Handled) const {
  const auto &Made = Update.get<site::StateUpdate>();
  const Control Runs = controlOf(Update.Where, Calls.ownerOf(Update));
  const bool IsExtreme =
      Made.Kind == UpdateKind::Maximum || Made.Kind == UpdateKind::Minimum;
  if (Handled == Handling::AfterLoop)
    return false;
  return isOfBatch(Made.Value) || isOfBatch(Made.Index) ||
         Runs.DependsOnBatch ||
         (IsExtreme ? Scales.of(Made.Value, Edited) == Scale::Count
                    : Runs.IsForEachExample && accumulates(&Update) &&
                          Handled == Handling::None);
}

bool StatePlanner::usesPosition(const site::StateUpdate &Update) const {
  // A range of values ends at its start plus the batch's size.
  return Scales.hasPosition(Update.Index) ||
         (Update.Kind != UpdateKind::Extend && Update.Kind != UpdateKind::Add &&
          Scales.hasPosition(Update.Value));
}

/// The call that gives what one process would have, if one is certain to.
std::optional<Action>
StatePlanner::actionFor(const Site &Update,
                        const site::Collected &Whole) const {
  const auto &Made = Update.get<site::StateUpdate>();
  const Control Runs = controlOf(Update.Where, Calls.ownerOf(Update));
  const Scale Value = Scales.of(Made.Value, Edited);
  const bool IsForEachBatch =
      !Runs.IsForEachExample && !Runs.DependsOnBatch && !isOfBatch(Made.Index);
  const bool CanBeListed = !Made.IsPart && Whole.Holds != Holding::Other;
  const auto If = [](bool Holds, Action What) {
    return Holds ? std::optional(What) : std::nullopt;
  };
  // An example's value over the size of a rank's batch is too large.
  if ((Runs.IsForEachExample || Made.Kind == UpdateKind::Scatter) &&
      Scales.isWeightedByCount(Made.Value, Edited))
    return std::nullopt;
  if (usesPosition(Made))
    return std::nullopt;
  switch (Made.Kind) {
  case UpdateKind::Add:
    return If(Whole.CanBeMerged && (Runs.IsForEachExample ||
                                    (IsForEachBatch && Value == Scale::Sum)),
              Action::SumOverRanks);
  case UpdateKind::Scatter:
    return If(Whole.CanBeMerged &&
                  (Runs.IsForEachExample ||
                   (hasRows(Scales.of(Made.Index, Edited)) &&
                    (hasRows(Value) || Value <= Scale::Global))),
              Action::SumOverRanks);
  case UpdateKind::Maximum:
  case UpdateKind::Minimum:
    return If(Whole.CanBeMerged && (Runs.IsForEachExample ||
                                    (Made.ReducesBatch && hasRows(Value) &&
                                     !isOfBatch(Made.Index))),
              Made.Kind == UpdateKind::Maximum ? Action::MaxOverRanks
                                               : Action::MinOverRanks);
  case UpdateKind::Append:
    if (IsForEachBatch)
      return If(CanBeListed && Whole.Holds == Holding::TensorList &&
                    Value == Scale::Rows,
                Action::RowsOverRanks);
    [[fallthrough]];
  case UpdateKind::Extend:
    return If(
        CanBeListed && Whole.BodyBegin != 0 &&
            (Runs.IsForEachExample ||
             (Made.Kind == UpdateKind::Extend && IsForEachBatch &&
              Value == Scale::Rows && Whole.Holds != Holding::TensorList)),
        Action::ListOverRanks);
  case UpdateKind::Assign:
    return If(IsForEachBatch && !Made.IsPart &&
                  Whole.Holds == Holding::Tensor && Value == Scale::Mean,
              Action::GlobalMean);
  case UpdateKind::Other:
    break;
  }
  return std::nullopt;
}

/// Other than by its updates.
bool StatePlanner::isUsedDuringLoop(const State &Found) const {
  const auto &First = Found.Updates.front()->get<site::StateUpdate>();
  for (const std::string &Name : namesOf(First.Variable))
    for (const Uses &Each : usesOf(Name)) {
      const auto IsInLoop = [&](unsigned Read) {
        return !Found.Loop ||
               (Found.Loop->Begin <= Read && Read < Found.Loop->End);
      };
      if (Each.Owner == Found.Owner
              ? any_of(Each.Facts->Reads, IsInLoop)
              : Called.contains(Each.Owner) ||
                    (!Found.Loop && !Each.Facts->Reads.empty()))
        return true;
    }
  return false;
}

bool StatePlanner::isReadAfterLoop(const State &Found) const {
  const auto &First = Found.Updates.front()->get<site::StateUpdate>();
  for (const std::string &Name : namesOf(First.Variable))
    for (const Uses &Each : usesOf(Name)) {
      if (Called.contains(Each.Owner))
        continue;
      if (Each.Facts->IsParameter)
        return true;
      const Span &Declared = Each.Facts->Declared;
      const std::set<Span> Loops = Shared.Loops.lookup(Each.Owner);
      // A local that is read before the loop has nothing from it yet.
      unsigned From = 0;
      if (!Declared.File.empty() && !Loops.empty()) {
        From = Loops.begin()->Begin;
        for (const Condition &Outer : Each.Owner->Figures.Conditions)
          if (Outer.IsLoop && Outer.Covered.contains(*Loops.begin()) &&
              !Outer.Covered.contains(Declared))
            From = std::min(From, Outer.Covered.Begin);
      }
      for (const unsigned Read : Each.Facts->Reads)
        if (Read >= From && none_of(Loops, [&](const Span &Loop) {
              return Loop.Begin <= Read && Read < Loop.End;
            }))
          return true;
    }
  return false;
}

const Site *StatePlanner::collectedOf(const State &Found) const {
  for (const Site *Each : Calls.sitesAt(Found.Updates.front()->Where))
    if (const auto *Whole = Each->getIf<site::Collected>();
        Whole && Found.Loop && Whole->Loop == *Found.Loop &&
        &Calls.ownerOf(*Each) == Found.Owner)
      return Each;
  return nullptr;
}

std::vector<Decision> StatePlanner::run(HandlingOf Handled) const {
  struct Proposed {
    const State *Found;
    const Site *Differing, *Whole;
    std::optional<Action> What = {};
  };
  const std::vector<State> All = findState();
  std::vector<Proposed> Proposals;
  for (const State &Found : All) {
    const auto HandlingOfUpdate = [&](const Site *Update) {
      return Handled(Update->get<site::StateUpdate>().Statement, *Found.Owner);
    };
    const auto Differing = find_if(Found.Updates, [&](const Site *Update) {
      return differs(*Update, HandlingOfUpdate(Update));
    });
    if (Differing == Found.Updates.end())
      continue;
    Proposed &Next = Proposals.emplace_back(
        Proposed{&Found, *Differing, collectedOf(Found)});
    if (!Next.Whole)
      continue;
    std::set<std::optional<Action>> Wanted;
    for (const Site *Update : Found.Updates)
      Wanted.insert(HandlingOfUpdate(Update) == Handling::None
                        ? actionFor(*Update, Next.Whole->get<site::Collected>())
                        : std::nullopt);
    // The last batch's mean is right for the loop to use, as in `backward`.
    if (Wanted.size() == 1 &&
        (*Wanted.begin() == Action::GlobalMean ? isReadAfterLoop(Found)
                                               : !isUsedDuringLoop(Found)))
      Next.What = *Wanted.begin();
  }

  std::vector<Decision> Decisions;
  std::map<std::pair<const Function *, std::string>, int> Helpers;
  for (const Proposed &Each : Proposals) {
    const auto &Update = Each.Differing->get<site::StateUpdate>();
    const auto Agrees = [&](const Site *Instance) {
      return !Instance->is<site::StateUpdate>() ||
             any_of(Proposals, [&](const Proposed &Other) {
               return Other.Found->Updates.front() == Instance &&
                      Other.What == Each.What;
             });
    };
    if (Each.What && all_of(Calls.sitesAt(Each.Whole->Where), Agrees) &&
        !Context.Vetoed.count({CheckId::DataParallel, Each.Whole->Where})) {
      std::string Helper = helperNameFor(Update.Name);
      if (const int Count = ++Helpers[{Each.Found->Owner, Helper}]; Count > 1)
        Helper += std::to_string(Count);
      Decisions.push_back(
          {CheckId::DataParallel, *Each.What, Each.Whole, std::move(Helper)});
      // What the loop only carries from batch to batch is rightly its own.
    } else if (isReadAfterLoop(*Each.Found) ||
               (all_of(Each.Found->Updates, accumulates) &&
                isUsedDuringLoop(*Each.Found))) {
      Decisions.push_back(
          {CheckId::DataParallel, Action::Caution, Each.Differing,
           "'" + Update.Name + "' covers only one rank's share of the data; " +
               (usesPosition(Update)
                    ? "a position in the batch is the rank's own, so have the "
                      "dataset return each example's number"
                    : wayOutOf(Update))});
    }
  }
  return Decisions;
}

} // namespace mezzo
