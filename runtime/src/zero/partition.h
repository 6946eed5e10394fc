#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>

#include "env/job.h"

namespace mezzo::detail::zero {

/// How one tensor is cut, in the order of its memory, into a shard for each rank. Each shard takes
/// stride() elements in a collective, so the last ones may be short or empty, and are padded.
class Partition {
 public:
  Partition(env::Job& job, int64_t size)
      : size_(size),
        rank_(job.rank()),
        world_size_(job.world_size()),
        stride_((size + world_size_ - 1) / world_size_) {
    // Vector loads on a GPU want aligned shards, and the padding is then negligible.
    if (stride_ > kAlignedFrom) stride_ = aligned(stride_);
  }

  /// Rounds a count of elements up to at least 16 bytes, which NCCL's fast path and vector loads
  /// need.
  static int64_t aligned(int64_t count) {
    return (count + kAlignment - 1) / kAlignment * kAlignment;
  }

  int64_t size() const { return size_; }
  int ranks() const { return world_size_; }
  int64_t stride() const { return stride_; }
  int64_t padded_size() const { return stride_ * world_size_; }

  int64_t begin(int rank) const { return std::min(rank * stride_, size_); }
  int64_t count(int rank) const { return begin(rank + 1) - begin(rank); }
  int64_t own_count() const { return count(rank_); }
  at::Tensor own_shard(const at::Tensor& flat) const {
    return flat.narrow(0, begin(rank_), own_count());
  }

 private:
  static constexpr int64_t kAlignedFrom = 4096;
  static constexpr int64_t kAlignment = 8;

  int64_t size_;
  int rank_;
  int world_size_;
  int64_t stride_;
};

}  // namespace mezzo::detail::zero
