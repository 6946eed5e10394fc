// Cuts a profiled step into stretches of time that do not overlap.
#pragma once

#include "Run.h"

namespace mezzo::audit {

struct Stretch {
  int64_t Begin = 0;
  int64_t End = 0;
  record::Phase Phase = record::Phase::other;
  /// The innermost slice, whose owners pay. Null outside all slices.
  const record::Slice *Payer = nullptr;
  /// The outermost slice that is not a phase. Null between ops.
  const record::Slice *Op = nullptr;
};

/// Each thread's stretches cover the whole step.
std::map<int, std::vector<Stretch>>
stretchesByThread(const record::Profile &Step);

/// The stretches of the thread that ended the step. Where that is in no op, it
/// is taken to wait for any other thread that is in a forward or backward op.
std::vector<Stretch> stretchesOfStep(const record::Profile &Step);

} // namespace mezzo::audit
