#pragma once

#include "rewrites/plan/RegionPlanner.h"

#include <optional>

namespace mezzo {

/// A *need* is code that must not get a 16-bit tensor: a raw pointer, a store
/// that outlives the region, or a constant that is applied in place. In a
/// region only layers and products make such tensors, so this upcasts the
/// nearest of those *producers* upstream, in whichever file. A cast at the need
/// itself would make a copy, and a write or a pointer would then miss the
/// original.
class Fp32Needs {
public:
  explicit Fp32Needs(const PlanContext &Context);

  /// The first need in the entry, or in what it runs, that no edit can meet.
  std::optional<Note> hazardIn(const Site &Entry) const;

  std::vector<Decision> planUpcasts(const RegionPlan &Regions) const;

private:
  /// Whether a search for producers ends here.
  bool endsSearch(const Site &Found) const;
  bool isProducer(const Site &Found) const;
  bool canUpcast(const Site &Producer) const;
  bool isUnmet(const Site &Need) const;
  /// Empty for a site that is safe in a region.
  std::string hazardAt(const Site &Found) const;
  /// The stores by which an entry's results leave through its parameters.
  std::vector<const Site *> outStoresOf(const Site &Found) const;

  const PlanContext &Context;
  const ModelAnalysis &Models;
  /// What may be 16-bit as the program is, and what would be after any edit.
  /// The first is filled in only if some check that upcasts is off.
  ValueSet MayBe16Bit, Stays16Bit;
  /// What the program itself may have made 16-bit.
  ValueSet Own16Bit;
  Reaching Hazards;
};

} // namespace mezzo
