#include "rewrites/plan/Planners.h"

#include "rewrites/plan/StatePlanner.h"
#include "llvm/ADT/MapVector.h"

using namespace llvm;

namespace mezzo {
namespace {

/// How some code relates to the loops over the batches that are shared out.
struct Reach {
  /// It runs only in those loops, and on all ranks or on none. A collective
  /// can go there.
  bool IsAlike = false;
  bool IsInInnerLoop = false;
  bool IsForEachExample = false;
  /// The loop, if it is in the same function.
  const Span *Loop = nullptr;
};

std::optional<Action> actionFor(Scale Value) {
  switch (Value) {
  case Scale::Mean:
    return Action::GlobalMean;
  case Scale::Sum:
    return Action::GlobalSum;
  case Scale::Count:
    return Action::GlobalCount;
  default:
    return std::nullopt;
  }
}

/// A total is combined once, after its loop, if nothing reads it before. Any
/// other figure is combined where it is used, so that all that follows from it
/// is the same on every rank.
class FigurePlanner {
public:
  FigurePlanner(const PlanContext &Context, const SharedData &Shared)
      : Context(Context), Calls(Context.Calls), Shared(Shared),
        Scales(Calls, Shared),
        States(Context, Shared, Scales,
               [this](const Span &At) { return editedScaleAt(At); }) {
    for (const Function *Owner : Calls.functions())
      for (const FigureReader &Reader : Owner->Figures.Readers)
        for (const Span &Figure : Reader.Figures)
          ReadersOf[Figure][Owner].push_back(&Reader);
  }

  std::vector<Decision> run() {
    for (const Site *Found : Calls.sites()) {
      if (Found->is<site::Total>()) {
        if (const auto What = agreedActionFor(*Found))
          add(*What, *Found);
      } else if (Found->is<site::Figure>()) {
        planFigure(*Found);
      }
    }
    reportPrintedExamples();
    append_range(Decisions, States.run([&](const Span &At, const Function &In) {
      return handlingOf(At, In);
    }));
    return std::move(Decisions);
  }

private:
  enum class Stage { Deferring, Deciding, Deferred, Decided };
  struct Verdict {
    Stage Reached = Stage::Deciding;
    std::map<Span, Action> Actions = {};
    /// Of a total that is combined after its loop.
    Scale Result = Scale::Fixed;
  };

  void add(Action What, const Site &At, std::string Reason = {}) {
    Decisions.push_back({CheckId::DataParallel, What, &At, std::move(Reason)});
  }

  template <class Kind>
  const Site *siteAt(const Span &Where, const Function &Owner) const {
    for (const Site *Found : Calls.sitesAt(Where))
      if (Found->is<Kind>() && &Calls.ownerOf(*Found) == &Owner)
        return Found;
    return nullptr;
  }

  std::string obstacleTo(const Site &Found) const {
    if (const auto *Figure = Found.getIf<site::Figure>())
      for (const Span &Keyword : Figure->Keywords)
        if (Context.Vetoed.count({CheckId::DataParallel, Keyword}))
          return "it may have to be a constant";
    return obstacleToRespelling(Found, CheckId::DataParallel, Calls,
                                Context.Vetoed);
  }

  /// Once the edits are made.
  Scale scaleOf(const Formula &Value) {
    return Scales.of(Value, [&](const Span &At) { return editedScaleAt(At); });
  }

  std::optional<Scale> editedScaleAt(const Span &Figure) {
    for (const auto &[Owner, Readers] : ReadersOf[Figure])
      for (const FigureReader *Reader : Readers)
        if (const Verdict &Its = verdictOn(*Reader, *Owner);
            Its.Reached == Stage::Deciding || Its.Reached == Stage::Deferred)
          return Its.Result;
    const std::optional<Action> What = agreedActionAt(Figure);
    if (!What || !canEdit(Figure))
      return std::nullopt;
    return What == Action::GlobalMean ? Scale::Fixed : Scale::Global;
  }

  bool canEdit(const Span &Figure) const {
    return all_of(Calls.sitesAt(Figure), [&](const Site *Found) {
      return !Found->is<site::Figure>() || obstacleTo(*Found).empty();
    });
  }

  /// The edit that every instantiation wants.
  std::optional<Action> agreedActionAt(const Span &Figure) {
    std::set<std::optional<Action>> Wanted;
    for (const auto &[Owner, Readers] : ReadersOf[Figure]) {
      std::optional<Action> Its;
      for (const FigureReader *Reader : Readers) {
        const auto &Actions = verdictOn(*Reader, *Owner).Actions;
        if (const auto Known = Actions.find(Figure); Known != Actions.end())
          Its = Known->second;
      }
      Wanted.insert(Its);
    }
    return Wanted.size() == 1 ? *Wanted.begin() : std::nullopt;
  }

  /// Of the function's first statement.
  Reach reachOf(const Function &Owner) {
    if (const auto [Entry, IsNew] = Entries.try_emplace(&Owner); !IsNew)
      return Entry->second;
    Reach Found;
    Found.IsAlike = !Calls.callsOf(Owner).empty();
    for (const Site *Call : Calls.callsOf(Owner)) {
      const Reach Outer = reachOf(Call->Where, Calls.ownerOf(*Call));
      Found.IsAlike &= Outer.IsAlike && Call->is<site::Call>();
      Found.IsInInnerLoop |= Outer.IsInInnerLoop;
    }
    return Entries[&Owner] = Found;
  }

  Reach reachOf(const Span &Where, const Function &Owner) {
    Reach Found;
    if (const auto Loops = Shared.Loops.find(&Owner);
        Loops != Shared.Loops.end())
      for (const Span &Loop : Loops->second)
        if (Loop.contains(Where))
          Found.Loop = &Loop;
    if (Found.Loop)
      Found.IsAlike = true;
    else
      Found = reachOf(Owner);
    if (!Found.IsAlike)
      return Found;
    for (const Condition &Each : Owner.Figures.Conditions) {
      if (!Each.Covered.contains(Where) ||
          (Found.Loop && Each.Covered.Begin <= Found.Loop->Begin))
        continue;
      const Scale Test = scaleOf(Each.Value);
      Found.IsAlike &= !differsByRank(Test);
      Found.IsInInnerLoop |= Each.IsLoop;
      Found.IsForEachExample |= Each.IsLoop && Test == Scale::Count;
    }
    return Found;
  }

  static bool outlivesBatch(const FigureReader &Reader, const Reach &Reached) {
    return Reader.DeclaredAt == 0 ||
           (Reached.Loop && Reader.DeclaredAt < Reached.Loop->Begin);
  }

  static bool addsTo(const FigureReader &Reader, const site::Total &Total) {
    return Reader.Use == FigureUse::Added && Reader.Target == Total.Variable &&
           Total.Loop.contains(Reader.Where);
  }

  /// How one instantiation would combine the total after its loop.
  std::optional<Action> actionAfterLoop(const Site &Found) {
    const auto &Total = Found.get<site::Total>();
    const Function &Owner = Calls.ownerOf(Found);
    if (!Shared.Loops.lookup(&Owner).count(Total.Loop))
      return std::nullopt;
    std::set<Scale> Added;
    for (const FigureReader &Reader : Owner.Figures.Readers) {
      if (!addsTo(Reader, Total))
        continue;
      const Reach Reached = reachOf(Reader.Where, Owner);
      const Scale Addend = scaleOf(Reader.Addend);
      Added.insert(Reached.IsForEachExample ||
                           (Addend == Scale::Count && !Reached.IsInInnerLoop)
                       ? Scale::Sum
                       : Addend);
    }
    if (Added.size() != 1 || *Added.begin() == Scale::Count)
      return std::nullopt;
    return actionFor(*Added.begin());
  }

  std::optional<Action> agreedActionFor(const Site &Total) {
    const auto Key = std::pair(Total.Where, Total.get<site::Total>().Loop);
    if (const auto [Entry, IsNew] = Totals.try_emplace(Key); !IsNew)
      return Entry->second;
    std::vector<const Site *> Instances;
    std::vector<const FigureReader *> Readers;
    for (const Site *Found : Calls.sitesAt(Total.Where))
      if (const auto *Same = Found->getIf<site::Total>();
          Same && Same->Loop == Key.second) {
        Instances.push_back(Found);
        for (const FigureReader &Reader : Calls.ownerOf(*Found).Figures.Readers)
          if (addsTo(Reader, *Same) &&
              Verdicts.try_emplace(&Reader, Verdict{Stage::Deferring}).second)
            Readers.push_back(&Reader);
      }
    std::set<std::optional<Action>> Wanted;
    for (const Site *Found : Instances)
      Wanted.insert(actionAfterLoop(*Found));
    const std::optional<Action> What =
        Wanted.size() == 1 && obstacleTo(Total).empty() ? *Wanted.begin()
                                                        : std::nullopt;
    for (const FigureReader *Reader : Readers) {
      if (What)
        Verdicts[Reader] = {Stage::Deferred,
                            {},
                            What == Action::GlobalSum ? Scale::Global
                                                      : Scale::Fixed};
      else
        Verdicts.erase(Reader);
    }
    return Totals[Key] = What;
  }

  const Verdict &verdictOn(const FigureReader &Reader, const Function &Owner) {
    if (Reader.Use == FigureUse::Added && !Verdicts.count(&Reader))
      for (const Site &Found : Owner.Sites)
        if (const auto *Total = Found.getIf<site::Total>();
            Total && addsTo(Reader, *Total))
          agreedActionFor(Found);
    const auto [Entry, IsNew] = Verdicts.try_emplace(&Reader);
    if (IsNew)
      Entry->second = {Stage::Decided, actionsFor(Reader, Owner)};
    return Entry->second;
  }

  std::map<Span, Action> actionsFor(const FigureReader &Reader,
                                    const Function &Owner) {
    const bool IsScaled = Reader.Use == FigureUse::Scaled;
    const Reach Reached = IsScaled ? Reach() : reachOf(Reader.Where, Owner);
    if (!IsScaled && (!Reached.IsAlike || States.needsOwnValue(Reader, Owner)))
      return {};
    std::set<Scale> Present;
    std::map<Span, Action> Actions;
    for (const Span &Where : Reader.Figures)
      if (const Site *Found = siteAt<site::Figure>(Where, Owner)) {
        const Formula &Value = Found->get<site::Figure>().Value;
        const Scale Its = scaleOf(Value);
        // A figure of `x[i]` is one example's, and no rank has a part of it.
        if (Reached.IsForEachExample && differsByRank(Its) &&
            (Its == Scale::Mean || Reader.Use == FigureUse::Listed) &&
            Scales.isMadeFrom(Value, FormulaKind::Turned, nullptr))
          continue;
        Present.insert(Its);
        if (const auto What = actionFor(Its);
            What && (!IsScaled || Its == Scale::Count))
          Actions[Where] = *What;
      }
    if (!isNeeded(Reader, Reached, Present))
      return {};
    if (IsScaled)
      addLiterals(Reader, Owner, Actions);
    return Actions;
  }

  /// A count or a sum may also be the shape of a tensor, and must then stay the
  /// rank's own. A mean never is.
  bool isNeeded(const FigureReader &Reader, const Reach &Reached,
                const std::set<Scale> &Present) const {
    const bool HasMean = Present.count(Scale::Mean) > 0;
    // An inner loop may count other data, with the same batch size.
    const bool IsOfBatch =
        HasMean || Present.count(Scale::Sum) || !Reached.IsInInnerLoop;
    switch (Reader.Use) {
    case FigureUse::Added:
    case FigureUse::Listed:
      return IsOfBatch && outlivesBatch(Reader, Reached);
    case FigureUse::Stored:
      return HasMean && outlivesBatch(Reader, Reached);
    case FigureUse::Printed:
      return IsOfBatch;
    case FigureUse::Tested:
      return HasMean;
    case FigureUse::Passed:
      return HasMean || (IsOfBatch && keepsTotal(Reader.Target));
    case FigureUse::Scaled:
      return Present.count(Scale::Global) > 0;
    }
    return false;
  }

  bool keepsTotal(StringRef FunctionId) const {
    return any_of(Calls.named(FunctionId), [](const Function *Callee) {
      return any_of(Callee->Figures.Readers, [](const FigureReader &Reader) {
        return Reader.DeclaredAt == 0 && (Reader.Use == FigureUse::Added ||
                                          Reader.Use == FigureUse::Listed);
      });
    });
  }

  /// For `size / 32`, where the loader's batch size is written as 32 too.
  void addLiterals(const FigureReader &Reader, const Function &Owner,
                   std::map<Span, Action> &Actions) const {
    std::map<Span, uint64_t> Literals;
    uint64_t Size = 0;
    for (const Span &Where : Reader.Figures) {
      const Site *Found = siteAt<site::Figure>(Where, Owner);
      if (!Found)
        continue;
      const auto &Figure = Found->get<site::Figure>();
      if (Figure.Value.Kind != FormulaKind::Constant ||
          Figure.Value.Name.empty())
        continue;
      Literals[Where] = std::stoull(Figure.Value.Name);
      if (Figure.IsDivisor && Scales.isBatchSize(Figure.Value.Name))
        Size = Literals[Where];
    }
    // `size * 80 / 100` is a part of the data.
    const bool IsFraction =
        (Size == 10 || Size == 100) && any_of(Literals, [&](const auto &Each) {
          return Each.second > 1 && Each.second != Size &&
                 Each.second + 1 != Size;
        });
    if (Size < 2 || IsFraction)
      return;
    for (const auto &[Where, Value] : Literals) {
      if (Value == Size)
        Actions[Where] = Action::GlobalCount;
      else if (Value > 1 && Value + 1 == Size)
        Actions[Where] = Action::GlobalCountLessOne;
    }
  }

  void planFigure(const Site &Found) {
    const std::optional<Action> What = agreedActionAt(Found.Where);
    if (!What)
      return;
    if (const std::string Obstacle = obstacleTo(Found); !Obstacle.empty())
      return add(Action::Caution, Found,
                 "this covers one rank's batch, and cannot be made to cover "
                 "all: " +
                     Obstacle);
    add(*What, Found);
    for (const Span &Keyword : Found.get<site::Figure>().Keywords)
      add(Action::DropConstexpr,
          *siteAt<site::ConstexprKeyword>(Keyword, Calls.ownerOf(Found)));
  }

  /// Only rank 0's output is kept, so the other ranks' rows would be missing.
  void reportPrintedExamples() {
    for (const Function *Owner : Calls.functions()) {
      std::set<unsigned> Statements;
      for (const FigureReader &Reader : Owner->Figures.Readers) {
        if (Reader.Use != FigureUse::Printed ||
            !reachOf(Reader.Where, *Owner).IsForEachExample)
          continue;
        for (const Span &Where : Reader.Figures)
          if (const Site *Found = siteAt<site::Figure>(Where, *Owner);
              Found && !agreedActionAt(Where) &&
              scaleOf(Found->get<site::Figure>().Value) != Scale::Rank &&
              differsByRank(scaleOf(Found->get<site::Figure>().Value)) &&
              Statements.insert(Reader.Where.Begin).second)
            add(Action::Caution, *Found,
                "this writes only one rank's examples; collect them in a list, "
                "and write that after the loop");
      }
    }
  }

  StatePlanner::Handling handlingOf(const Span &Statement,
                                    const Function &Owner) {
    for (const FigureReader &Reader : Owner.Figures.Readers) {
      if (Reader.Where != Statement)
        continue;
      if (verdictOn(Reader, Owner).Reached == Stage::Deferred)
        return StatePlanner::Handling::AfterLoop;
      if (any_of(Reader.Figures, [&](const Span &Figure) {
            return agreedActionAt(Figure).has_value();
          }))
        return StatePlanner::Handling::InLoop;
    }
    return StatePlanner::Handling::None;
  }

  const PlanContext &Context;
  const CallGraph &Calls;
  const SharedData &Shared;
  const FigureScales Scales;
  const StatePlanner States;
  std::map<Span, MapVector<const Function *, std::vector<const FigureReader *>>>
      ReadersOf;
  std::map<const FigureReader *, Verdict> Verdicts;
  DenseMap<const Function *, Reach> Entries;
  /// By the total's place and its loop's.
  std::map<std::pair<Span, Span>, std::optional<Action>> Totals;
  std::vector<Decision> Decisions;
};

} // namespace

std::vector<Decision> planFigures(const PlanContext &Context,
                                  const SharedData &Shared) {
  if (Shared.Loaders.empty() || Context.Calls.has<site::OwnReckoning>())
    return {};
  return FigurePlanner(Context, Shared).run();
}

} // namespace mezzo
