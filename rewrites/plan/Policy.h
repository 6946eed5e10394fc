#pragma once

#include "rewrites/plan/Decision.h"

#include <set>

namespace mezzo {

enum class Style { Autocast, Casts };

/// What the configuration asks of a conversion.
struct Policy {
  /// Those of the enabled checks. Not empty. These are on by default.
  std::set<Topic> Topics = {
      Topic::Regions,   Topic::Losses,     Topic::Scaling,
      Topic::Inputs,    Topic::Factories,  Topic::RawAccess,
      Topic::Constants, Topic::Mismatches, Topic::Checkpoints};
  Style Preferred = Style::Autocast;

  bool wants(Topic About) const { return Topics.count(About) > 0; }
  /// Whether a check that writes explicit casts is on.
  bool wantsCastChecks() const {
    return wants(Topic::Inputs) || wants(Topic::Factories);
  }
};

} // namespace mezzo
