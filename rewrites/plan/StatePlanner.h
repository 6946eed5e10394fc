// *State* is a variable that outlives the loop over the batches, and that the
// loop changes. If it depends on the batch, each rank has only its share of it.
#pragma once

#include "rewrites/plan/Planners.h"
#include "llvm/ADT/StringSet.h"

#include <functional>

namespace mezzo {

/// Combines after its loop the state that the edits of figures leave to each
/// rank, or else reports it.
class StatePlanner {
public:
  using EditedScale = std::function<std::optional<Scale>(const Span &)>;
  /// What the edits of figures do about the statement that changes some state.
  enum class Handling { None, InLoop, AfterLoop };
  using HandlingOf =
      llvm::function_ref<Handling(const Span &, const Function &)>;

  StatePlanner(const PlanContext &Context, const SharedData &Shared,
               const FigureScales &Scales, EditedScale Edited);

  /// Whether what the reader puts into its target must stay the rank's own.
  bool needsOwnValue(const FigureReader &Reader, const Function &Owner) const;

  std::vector<Decision> run(HandlingOf Handled) const;

private:
  /// What decides whether, and how often, a statement runs.
  struct Control {
    bool IsForEachExample = false;
    bool DependsOnBatch = false;
  };
  /// The updates of one variable in one loop, or in a function that it calls.
  struct State {
    const Function *Owner;
    const Span *Loop;
    std::vector<const Site *> Updates = {};
  };
  struct Uses {
    const Function *Owner;
    const VariableUses *Facts;
  };

  const Span *loopAround(const Span &Where, const Function &Owner) const;
  Control controlOf(const Span &Where, const Function &Owner) const;
  bool isOfBatch(const Formula &Value) const;
  llvm::ArrayRef<Uses> usesOf(llvm::StringRef Variable) const;
  std::vector<std::string> namesOf(const std::string &Variable) const;
  bool isCombinedByHand(const std::string &Variable) const;
  bool outlivesLoop(const std::string &Root) const;
  std::vector<State> findState() const;

  bool differs(const Site &Update, Handling Handled) const;
  bool usesPosition(const site::StateUpdate &Update) const;
  std::optional<Action> actionFor(const Site &Update,
                                  const site::Collected &Whole) const;
  bool isUsedDuringLoop(const State &Found) const;
  bool isReadAfterLoop(const State &Found) const;
  const Site *collectedOf(const State &Found) const;

  const PlanContext &Context;
  const CallGraph &Calls;
  const SharedData &Shared;
  const FigureScales &Scales;
  const EditedScale Edited;
  /// The functions that the loops may call.
  FunctionSet Called;
  llvm::StringMap<std::vector<Uses>> UsesByName;
  /// For a parameter, the variables that it is given.
  llvm::StringMap<std::vector<std::string>> Arguments;
  llvm::StringSet<> Combined;
};

} // namespace mezzo
