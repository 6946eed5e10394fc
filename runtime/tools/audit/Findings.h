// The rules that turn a type's figures into faults, doubts and notes.
// docs/audit.md gives their limits.
#pragma once

#include "Report.h"

namespace mezzo::audit {

/// The relative error that an op adds to its inputs' error. One rounding adds
/// 0.002 in bf16.
constexpr double LargeAddedError = 0.2;
/// How much of that error must reach a later matrix product to do harm.
constexpr double LargeReach = 0.1;
/// The errors in a parameter's gradient that cause a note, and a doubt.
constexpr double SuspectGradientError = 0.25;
constexpr double WrongGradientError = 0.5;
/// The error in a region's result, relative to that result's spread.
constexpr double WrongResultError = 0.15;
constexpr double LargeLossGap = 0.1;

/// The worst come first.
std::vector<Finding> findingsFor(const TypeReport &Tested, const Report &Audit);

} // namespace mezzo::audit
