#pragma once

#include <memory>
#include <vector>

#include "params/param_state.h"

namespace mezzo::detail::zero {

class Context;

struct Placement {
  at::Tensor parameter;
  std::shared_ptr<params::ParamState> state;
  /// The type of the block, if the parameter is sharded.
  c10::ScalarType type;
  /// Whether a 16-bit block is kept from the program. See Note [Rounded blocks].
  bool hides_block = false;
};

/// Whether these options shard anything in this job. On one rank, only offloading does.
bool shards_parameters(Context& context, const config::Zero& options);

/// Shards or replicates each parameter as its ParamState's options now ask, however it was stored
/// before. Those that cannot be sharded, such as doubles, stay replicated. All ranks call it.
void place_parameters(Context& context, const std::vector<Placement>& placements);

/// Whether placing it so, with the same options, would change nothing.
bool is_placed_as(const Placement& placement);

/// For a parameter that must be placed again, in the form that it has.
Placement same_placement(const std::shared_ptr<params::ParamState>& state);

/// Starts to all-gather the updated weights of the parameters in resident blocks, as at stages 1
/// and 2.
void gather_updated(Context& context, const std::vector<at::Tensor>& parameters);

}  // namespace mezzo::detail::zero
