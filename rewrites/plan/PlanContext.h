#pragma once

#include "rewrites/plan/Obstacles.h"
#include "rewrites/plan/Policy.h"
#include "rewrites/program/ModelAnalysis.h"

namespace mezzo {

/// How a program's weights will be stored, and its types be matched.
struct Layout {
  /// The program casts a model to 16 bits itself.
  bool HalvesWeights = false;
  /// Weights become 16-bit through mezzo, which keeps fp32 masters.
  bool HasMasters = false;
  /// Explicit casts take the place of regions.
  bool UsesCasts = false;
};

/// What all the planners of one program read.
struct PlanContext {
  const ModelAnalysis &Models;
  const CallGraph &Calls;
  const Policy &Wanted;
  const Vetoes &Vetoed;
  Layout Weights;

  std::string obstacleTo(const Site &Expression, Topic About) const {
    return obstacleToWrapping(Expression, About, Calls, Vetoed);
  }
  bool canWrap(const Site &Expression, Topic About) const {
    return Wanted.wants(About) && obstacleTo(Expression, About).empty();
  }
};

} // namespace mezzo
