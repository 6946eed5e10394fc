#pragma once

#include "rewrites/plan/RegionPlanner.h"

namespace mezzo {

/// Finds the products and layers in a region that 16 bits would spoil: those of
/// positions, angles and geometry, and of what the program upcast on purpose.
class ExactProducts {
public:
  ExactProducts(const PlanContext &Context, const RegionPlan &Regions);

  /// Completes "this call …". Empty for a site that may run in 16 bits.
  llvm::StringRef reasonFor(const Site &Found) const {
    return Reasons.lookup(&Found);
  }

private:
  llvm::DenseMap<const Site *, llvm::StringRef> Reasons;
};

} // namespace mezzo
