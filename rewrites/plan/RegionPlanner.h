#pragma once

#include "rewrites/plan/PlanContext.h"

namespace mezzo {

class Fp32Needs;
using SiteSet = llvm::DenseSet<const Site *>;

using NotesByPlace = std::map<Span, Note>;

struct RegionPlan {
  std::vector<Decision> Decisions;
  /// The sites that will run in a region, new or already written, and in no
  /// island.
  SiteSet Lowered;
  /// Those among them whose result stays inside the region, and so stays
  /// 16-bit.
  SiteSet Nested;
  /// The sites that a region reaches, inside islands too.
  SiteSet Reached;
  /// Those that may run outside every region, but not as part of a model call
  /// that stays in fp32 as a whole.
  SiteSet OutsideRegions;
  /// The functions that are called from inside a region.
  FunctionSet Inside;
};

/// Puts a region around each outermost entry into a model that is safe. Where
/// an entry is not, it goes one level in and tries the layers that it calls:
/// every region upcasts its result, so the code between them stays in fp32.
/// The entries in `Empty` are known to gain nothing from a region.
RegionPlan planRegions(const PlanContext &Context, const Fp32Needs &Needs,
                       const NotesByPlace &Empty = {});

} // namespace mezzo
