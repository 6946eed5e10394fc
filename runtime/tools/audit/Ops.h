// What a traced run says of each op, over all its steps.
#pragma once

#include "Run.h"

namespace mezzo::audit {

/// Divides a sum in \p Values, such as added_error, by the number of values.
double shareOf(const record::Values &Values, double record::Values::*Part);

struct Op {
  /// As in "addmm() in layer 'fc1'".
  std::string name() const;
  /// As in "train.cpp:31". Empty outside regions.
  std::string region() const;
  bool isLow() const { return Forward.count > 0 && Forward.type != "fp32"; }
  /// The share of its gradients that overflowed, skipped steps included.
  double gradientsOverflowed() const;

  record::Site Site;
  record::Values Forward;
  /// A skipped step's gradients are not used, so they are kept apart.
  record::Values Backward;
  record::Values SkippedBackward;
};

/// One for each site, in the order of their first calls.
std::vector<Op> opsOf(const Run &Traced);

/// Returns the ops that add most error to their results or gradients, worst
/// first.
std::vector<const Op *> opsThatLoseMost(const std::vector<Op> &Ops,
                                        size_t Count);
double errorAddedBy(const Op &Each);

} // namespace mezzo::audit
