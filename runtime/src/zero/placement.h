#pragma once

#include <memory>
#include <vector>

#include "zero/param_state.h"

namespace mezzo::detail::zero {

class Context;

struct Placement {
  at::Tensor parameter;
  std::shared_ptr<ParamState> state;
  /// That of the weights, if it is sharded.
  c10::ScalarType type;
  bool is_lowered_unasked = false;
};

/// Whether these options shard anything in this job. One rank has only offloading to gain.
bool shards_parameters(Context& context, const config::Zero& options);

/// Shards or replicates each parameter as its member's options now ask, from wherever its values
/// are. Those that cannot be cut, such as doubles, stay replicated. All ranks call it.
void place_parameters(Context& context, const std::vector<Placement>& placements);

}  // namespace mezzo::detail::zero
