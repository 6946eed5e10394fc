// The rules that turn a type's figures into faults, doubts and notes.
// docs/audit.md gives their limits.
#pragma once

#include "Report.h"

namespace mezzo::audit {

/// Of an op, on top of its inputs' error. One rounding adds 0.002 in bf16.
constexpr double LargeAddedError = 0.2;
/// What must be left of that in a later product.
constexpr double LargeReach = 0.1;
/// Of a parameter's gradient: enough for a note, and for a doubt.
constexpr double SuspectGradientError = 0.25;
constexpr double WrongGradientError = 0.5;
/// Of a region's result, beside its own spread.
constexpr double WrongResultError = 0.15;
constexpr double LargeLossGap = 0.1;

/// The worst come first.
std::vector<Finding> findingsFor(const TypeReport &Tested, const Report &Audit);

} // namespace mezzo::audit
