// Between mezzo's calls the program may clear or set gradients, and move or drop parameters,
// without mezzo seeing it. So each backward pass, clip and step begins with a *state sync*: every
// rank inspects its distributed parameters, and the ranks compare what they find.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "params/param_state.h"

namespace mezzo::detail::zero {

class Context;

/// What a rank knows about the backward pass or step that it is about to run.
struct SyncIntent {
  /// The parameters that will get a gradient, in the order in which autograd will produce them.
  std::vector<std::shared_ptr<params::ParamState>> order;
  /// Whether to look for gradients that overflowed, and were cleared with no step.
  bool looks_for_overflow = false;
  bool found_overflow = false;
  bool searches_scale = false;
  /// Whether this rank has moved a site to fp32 and not yet told the others. See Note [Sites].
  bool has_decisions = false;
  /// For a step, a digest of the optimizer's learning rates.
  uint64_t rates = 0;
  /// A digest of whatever else must match.
  uint64_t key = 0;
  /// For a backward pass: a digest of what decides this rank's requests, or 0 if they cannot be
  /// foreseen. Merged, it names the pass's script. See Note [Scripts].
  uint64_t outlook = 0;
  /// For a backward pass: Replicas::report(). Merged, it has that of each rank in turn.
  std::vector<int64_t> replicas;
};

/// Afterwards a sharded parameter's `.grad()` is a proxy or undefined, and each parameter has a
/// gradient on all ranks or on none. Returns the intents of all ranks, merged.
SyncIntent sync_state(Context& context, std::string_view activity, const SyncIntent& mine = {});

}  // namespace mezzo::detail::zero
