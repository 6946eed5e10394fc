#pragma once

#include "rewrites/plan/Decision.h"

#include <set>

namespace mezzo {

enum class Style { Autocast, Casts };

/// What the configuration asks of a conversion.
struct Policy {
  /// These are on by default.
  std::set<CheckId> Enabled = {
      CheckId::AutocastForward, CheckId::LossPrecision, CheckId::ScaleBackward,
      CheckId::CastInput,       CheckId::FactoryDtype,  CheckId::RawDataAccess,
      CheckId::ConstantRange,   CheckId::DtypeMismatch, CheckId::Checkpoint};
  Style Preferred = Style::Autocast;

  bool isEnabled(CheckId Check) const { return Enabled.count(Check) > 0; }
  /// Whether a check that writes explicit casts is on.
  bool hasCastChecks() const {
    return isEnabled(CheckId::CastInput) || isEnabled(CheckId::FactoryDtype);
  }
};

} // namespace mezzo
