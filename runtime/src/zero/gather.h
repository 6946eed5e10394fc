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

/// All-gathers `items`: large ones singly, small ones in buckets of up to `bucket_size` elements.
void gather(Context& context, distributed::Backend& backend, const std::vector<GatherItem>& items,
            int64_t bucket_size);

}  // namespace mezzo::detail::zero
