#pragma once

#include <memory>
#include <vector>

#include "params/param_state.h"

namespace mezzo::detail::zero {

class Context;

struct Placement {
  at::Tensor parameter;
  std::shared_ptr<params::ParamState> state;
  /// That of the weights, if it is sharded.
  c10::ScalarType type;
  bool is_lowered_unasked = false;
};

/// Whether these options shard anything in this job. One rank has only offloading to gain.
bool shards_parameters(Context& context, const config::Zero& options);

/// Shards or replicates each parameter as its member's options now ask, from wherever its values
/// are. Those that cannot be cut, such as doubles, stay replicated. All ranks call it.
void place_parameters(Context& context, const std::vector<Placement>& placements);

/// Whether placing it again with the same options and this type would change nothing.
bool is_placed_as(const params::ParamState& state, const at::Tensor& parameter,
                  c10::ScalarType type);

/// Gives every rank the new weights of those that stay resident, as at stages 1 and 2.
void gather_updated(Context& context, const std::vector<at::Tensor>& parameters);

}  // namespace mezzo::detail::zero
