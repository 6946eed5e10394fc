#pragma once

#include <vector>

#include "distributed/backend.h"
#include "zero/partition.h"

namespace mezzo::detail::zero {

class Context;

/// One tensor of a gather.
struct GatherItem {
  Partition partition;
  /// This rank's. It may be in its place in `full` already.
  at::Tensor shard;
  /// Flat, and undefined on a rank that only gives. With room for the padding it needs no copy.
  at::Tensor full;
};

/// Large pieces travel alone, and small ones in buckets of up to `bucket_size` elements.
void gather(Context& context, distributed::Backend& backend, const std::vector<GatherItem>& pieces,
            int64_t bucket_size);

}  // namespace mezzo::detail::zero
