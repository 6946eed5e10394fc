// Between mezzo's calls the program clears gradients, sets them, and moves or drops parameters, and
// mezzo sees none of it. So each backward pass, clip and step begins by looking at every member,
// and the ranks compare what they find.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "params/param_state.h"

namespace mezzo::detail::zero {

class Context;

/// What a rank knows about the backward pass or step that it is about to run.
struct SyncIntent {
  /// The members that will get a gradient, the first to come first.
  std::vector<std::shared_ptr<params::ParamState>> order;
  /// Whether to look for gradients that overflowed, and were cleared with no step.
  bool looks_for_overflow = false;
  bool found_overflow = false;
  bool searches_scale = false;
  /// Whether it has moved a site to fp32 that the others have not heard of.
  bool has_decisions = false;
  /// For a step, a digest of the optimizer's learning rates.
  uint64_t rates = 0;
};

/// Afterwards a sharded member's `.grad()` is a ShardedGradient or nothing, and a member has a
/// gradient on all ranks or on none. Returns the intents of all ranks, merged.
SyncIntent sync_state(Context& context, std::string_view activity, const SyncIntent& mine = {});

int64_t state_syncs_made(Context& context);

}  // namespace mezzo::detail::zero
