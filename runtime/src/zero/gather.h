#pragma once

#include <vector>

#include "distributed/backend.h"
#include "zero/partition.h"

namespace mezzo::detail::zero {

class Context;

/// One tensor of a gather.
struct GatherItem {
  Partition partition;
  /// This rank's shard. It may already be a view of its place in `full`.
  at::Tensor shard;
  /// The flat result, undefined on a rank that only sends. With room for padding it needs no copy.
  at::Tensor full;
};

/// All-gathers `items`, of any types, in one collective.
void gather(Context& context, distributed::Backend& backend, const std::vector<GatherItem>& items);

}  // namespace mezzo::detail::zero
