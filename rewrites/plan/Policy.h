#pragma once

#include "rewrites/plan/Decision.h"

#include <set>

namespace mezzo {

enum class Style { Autocast, Casts };

/// What the configuration asks of a conversion.
struct Policy {
  std::set<CheckId> Enabled;
  Style Preferred = Style::Autocast;
  /// The edits go into copies, which only this build configuration compiles.
  bool IsBuild = false;
  /// mezzo-data-parallel is on only because a build converts the program.
  bool ImpliesDataParallel = false;

  bool isEnabled(CheckId Check) const { return Enabled.count(Check) > 0; }
  /// Whether a check that writes explicit casts is on.
  bool hasCastChecks() const {
    return isEnabled(CheckId::CastInput) || isEnabled(CheckId::FactoryDtype);
  }
};

} // namespace mezzo
