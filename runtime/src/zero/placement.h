#pragma once

#include <memory>
#include <vector>

#include "params/param_state.h"

namespace mezzo::detail::zero {

class Context;

struct Placement {
  at::Tensor parameter;
  std::shared_ptr<params::ParamState> state;
  /// The type that the weights get if they are sharded.
  c10::ScalarType type;
  bool is_lowered_unasked = false;
};

/// Whether these options shard anything in this job. On one rank, only offloading does.
bool shards_parameters(Context& context, const config::Zero& options);

/// Shards or replicates each parameter as its ParamState's options now ask, however it was stored
/// before. Those that cannot be sharded, such as doubles, stay replicated. All ranks call it.
void place_parameters(Context& context, const std::vector<Placement>& placements);

/// Whether placing it again with the same options and this type would change nothing.
bool is_placed_as(const params::ParamState& state, const at::Tensor& parameter,
                  c10::ScalarType type);

/// All-gathers the updated weights of the parameters in resident blocks, as at stages 1 and 2.
void gather_updated(Context& context, const std::vector<at::Tensor>& parameters);

}  // namespace mezzo::detail::zero
