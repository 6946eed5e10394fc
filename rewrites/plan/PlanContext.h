#pragma once

#include "rewrites/plan/Obstacles.h"
#include "rewrites/plan/Policy.h"
#include "rewrites/program/ModelAnalysis.h"

namespace mezzo {

/// How a program's weights will be stored, and its types be matched.
struct WeightLayout {
  /// The program casts a model to 16 bits itself.
  bool CastsModelItself = false;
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
  WeightLayout Weights;

  std::string obstacleTo(const Site &Expression, CheckId Check) const {
    return obstacleToWrapping(Expression, Check, Calls, Vetoed);
  }
  bool canWrap(const Site &Expression, CheckId Check) const {
    return Wanted.isEnabled(Check) && obstacleTo(Expression, Check).empty();
  }
  std::string obstacleToRespelling(const Site &Text, CheckId Check) const {
    return Wanted.isEnabled(Check)
               ? mezzo::obstacleToRespelling(Text, Check, Calls, Vetoed)
               : "its check is off";
  }
  /// Why a training call stays LibTorch's, whatever is vetoed. Empty if it need
  /// not, and for any other site.
  std::string reasonToLeave(const Site &Call) const {
    return Call.is<site::Backward, site::AutogradGrad, site::Step>() &&
                   !Call.isConverted()
               ? obstacleToRedirecting(Call, CheckId::ScaleBackward, Calls, {})
               : "";
  }
  bool leavesGradientUnscaled(const Site &Call) const {
    return !Call.is<site::Step>() && !reasonToLeave(Call).empty();
  }
};

} // namespace mezzo
