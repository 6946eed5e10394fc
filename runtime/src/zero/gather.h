#pragma once

#include <vector>

#include "distributed/wire.h"
#include "zero/partition.h"

namespace mezzo::detail {

/// One tensor of a gather.
struct Piece {
  Partition partition;
  /// This rank's. It may be in its place in `whole` already.
  at::Tensor slice;
  /// Flat, and undefined on a rank that only gives. With room for the padding it needs no copy.
  at::Tensor whole;
};

/// Large pieces travel alone, and small ones in buckets of up to `bucket_size` elements.
void gather(Wire& wire, const std::vector<Piece>& pieces, int64_t bucket_size);

}  // namespace mezzo::detail
