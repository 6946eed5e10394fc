#pragma once

#include "rewrites/plan/PlanContext.h"
#include "rewrites/types/TypedValue.h"

namespace mezzo {

/// The edits that the trace takes as already made.
struct CastAssumptions {
  /// The model calls that are to run on explicit casts.
  std::set<Span> Entries;
  /// Regions and islands: no cast is needed in them, and their results are
  /// fp32.
  std::set<Span> Opaque;
  std::set<Span> Upcast;
  /// The calls of `parameters()` beside which the weights are lowered.
  std::set<Span> LoweredModels;
  std::set<Span> LoweredFactories;
  bool MayLowerFactories = false;
};

struct TracedCasts {
  /// For an operand's text, its cast.
  std::map<Span, Action> Casts;
  /// Factories whose fp32 results promote an operand of a layer, and that
  /// operand.
  std::map<Span, Span> Factories;
  /// The entries that casts cannot serve, each with the first reason.
  std::map<Span, Note> Refused;
  /// The layers and products that were met inside an entry.
  std::set<Span> Traced;
  /// The entries whose results are cast already.
  std::set<Span> Finished;
  TypeSet WeightTypes = 0;
};

inline bool takesCast(const Site &Found) {
  return Found.is<site::Operand, site::Factory>();
}

/// Finds the casts that do in the source what the op rules do in a region.
TracedCasts traceCasts(const PlanContext &Context,
                       const CastAssumptions &Assumed);

} // namespace mezzo
