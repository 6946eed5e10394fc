// How each value on one rank relates to what it would be in a single process
// whose batches were those of all the ranks together.
#pragma once

#include "rewrites/program/CallGraph.h"

#include <set>

namespace mezzo {

/// Those from `Mean` on differ between the ranks.
enum class Scale {
  Fixed,    ///< It has nothing to do with the ranks.
  Data,     ///< The dataset that is shared out.
  Global,   ///< Its size, or a total over all ranks, or a number of steps.
  PerCount, ///< One over a count.
  Count,    ///< It grows with the batch, as the batch's size does.
  Mean,     ///< Over the examples of the rank's batch.
  Sum,      ///< The same.
  Own,      ///< It differs in some other way.
  Turned,   ///< As `Rows`, but the examples may be along any dimension.
  Rows,     ///< It has values for each example.
  Rank,     ///< It is computed from the rank's number.
};

inline bool differsByRank(Scale Value) { return Value >= Scale::Mean; }

/// The variable or field that the formula is, or a part of. Or else empty.
llvm::StringRef variableIn(const Formula &Value);

/// The loaders that mezzo shares out between the ranks.
struct SharedData {
  std::vector<const Site *> Loaders, WholeLoaders;
  /// Where no other loader's batches are read.
  std::set<Span> Reads;
  /// The loops around those places.
  llvm::DenseMap<const Function *, std::set<Span>> Loops;
};

class FigureScales {
public:
  /// The scale of the site::Figure at a place, if an edit changes it.
  using Edited = llvm::function_ref<std::optional<Scale>(const Span &)>;

  FigureScales(const CallGraph &Calls, const SharedData &Shared);

  Scale of(const Formula &Value, Edited Edits = nullptr) const;
  /// Whether the value is computed from a formula of this kind. A length, and
  /// a figure that an edit makes global, are not looked into.
  bool isMadeFrom(const Formula &Value, FormulaKind Kind, Edited Edits) const;
  /// Whether a value of the batch is multiplied or divided by the batch's size
  /// on the way to this one.
  bool isWeightedByCount(const Formula &Value, Edited Edits) const;
  /// Whether it counts examples from the start of the rank's own share, as
  /// `seen + i` does.
  bool hasPosition(const Formula &Value) const;
  /// Whether a loader that is shared out has this literal as its batch size.
  bool isBatchSize(const std::string &Literal) const {
    return BatchLiterals.count(Literal) > 0;
  }

private:
  class Query;
  struct Source {
    const Formula *Value;
    const Function *Owner;
    bool IsArgument;
  };

  bool hasPart(const Formula &Value, Edited Edits,
               llvm::function_ref<bool(const Formula &)> IsWanted) const;
  llvm::ArrayRef<Source> sourcesOf(llvm::StringRef Name) const;
  void markBatchSize(const Formula &Value);
  void markDatasets();

  const CallGraph &Calls;
  const SharedData &Shared;
  llvm::StringMap<std::vector<Source>> Sources;
  /// The variables that loaders are made from.
  llvm::StringMap<Scale> Marks;
  std::set<std::string> BatchLiterals;
};

} // namespace mezzo
